"""The loop: ask the model, run its tools, poll the queues."""
