"""The operator's state file, ticks, notes, watches and launcher."""
