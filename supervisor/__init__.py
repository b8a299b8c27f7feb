"""Supervision of worker processes and their files. A stage is an opaque name in this package."""
