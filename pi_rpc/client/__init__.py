"""A typed async client that spawns the server."""
