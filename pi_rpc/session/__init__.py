"""A working session: the agent loop joined to its history, queues and recovery."""
