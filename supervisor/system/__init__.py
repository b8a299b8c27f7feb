"""Operating system interfaces: processes, the environment and event watchers."""
