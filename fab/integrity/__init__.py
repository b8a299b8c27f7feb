"""Static checks of a change's diff for weakened tests and secrets, for any language."""
