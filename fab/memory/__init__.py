"""The generated indexes and logs of docs/memory."""
