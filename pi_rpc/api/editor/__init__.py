"""The client as an editor: its open documents stand in for the files on the disk."""
