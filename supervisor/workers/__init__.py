"""The kinds of worker. Each is a `BaseWorker`, created from the saved record when needed."""
