"""Adding changes from sentences, lists, the backlog and GitHub issues."""
