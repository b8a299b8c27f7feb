"""Queries and operations on tmux panes, joined with the changes that they work on."""
