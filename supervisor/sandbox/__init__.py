"""Confinement of a worker's processes, with bubblewrap or Landlock. See docs/sandbox.md."""
