"""Storage primitives: atomic file writes, file locks, logs and YAML documents."""
