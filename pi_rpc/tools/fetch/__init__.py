"""The `fetch` tool, which reads a web page."""
