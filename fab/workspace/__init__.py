"""Initialization and upgrade of a repository, and checks of the machine."""
