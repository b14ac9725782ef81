"""Turning a real connection into a transcript that needs no model."""
