"""Settings, and what a project and its user give the agent to know."""
