"""The Anthropic Messages API as the scripted model plays it: its rules, usage and stream."""
