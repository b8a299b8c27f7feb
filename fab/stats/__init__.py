"""`fab stats` and the estimates of `fab run --dry-run`, both derived from the event log."""
