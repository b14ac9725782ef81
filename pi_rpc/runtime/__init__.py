"""Creating sessions, replacing one with another, and the set of open ones."""
