"""Gives one prompt to several forks of a session at once, and applies one whose work passes."""
