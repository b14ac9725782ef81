"""pi's commands, by subject. Each is named by its handler."""
