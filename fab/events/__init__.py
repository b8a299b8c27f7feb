"""The event log of a run, and the notifications that its events trigger."""
