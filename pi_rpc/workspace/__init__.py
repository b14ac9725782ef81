"""Files and processes: all that touches the user's machine on a tool's behalf."""
