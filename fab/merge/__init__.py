"""Strategies that take a finished change to its target branch."""
