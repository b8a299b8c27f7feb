"""The dependency map: which files import a file, and which change together with it in git."""
