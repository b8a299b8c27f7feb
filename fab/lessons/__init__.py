"""Lessons: the fixes of failed gates, stored by fingerprint for later reworks."""
