"""Standing in for history with a summary: compaction, and the summary of a branch left."""
