"""Hooks, and the Python extensions that use them."""
