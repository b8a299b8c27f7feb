"""Readiness probing and verified text delivery for agents in tmux panes."""
