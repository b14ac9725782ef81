"""Recording a directory's files in a private git repository, and putting them back."""
