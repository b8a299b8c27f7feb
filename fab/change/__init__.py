"""Changes: their directories, stages, status files, scores and history."""
