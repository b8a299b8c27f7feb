"""Pull requests: their generated content, their checks, and operations through `gh`."""
