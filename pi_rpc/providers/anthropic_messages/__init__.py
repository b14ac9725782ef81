"""Anthropic's Messages API, as Claude and compatible endpoints serve it."""
