"""Makes private copies of a project, and finds and merges the work that is done in them."""
