"""Gives a session its private copy, and applies the work in it to the original."""
