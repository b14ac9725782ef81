"""Connects to MCP servers, and offers their tools, resources and prompts."""
