"""Scheduling changes, and taking each through its stages to its merge."""
