"""Holds the `fetch` tool, which reads a web page."""
