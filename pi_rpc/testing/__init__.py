"""A scripted model, for testing clients and extensions without a key."""
