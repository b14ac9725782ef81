"""Files that follow the session tree: what each tool call changed, shown and undone."""
