"""The autopilot: runs a queue of changes and merges them in dependency order."""
