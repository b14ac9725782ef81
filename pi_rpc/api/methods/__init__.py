"""The handlers, by subject. None decides anything: each hands its request to a session."""
