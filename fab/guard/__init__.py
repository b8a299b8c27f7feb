"""A Claude Code hook that blocks destructive commands until the user approves them."""
