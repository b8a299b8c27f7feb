"""`fab audit`: checks of a project's changes, history and leftovers. They change no state."""
