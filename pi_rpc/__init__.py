"""A coding agent to embed, in process or over JSON-RPC."""

__version__ = "0.1.0"
