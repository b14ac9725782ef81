"""Runs the child sessions of the `agent` tool."""
