"""The worktree of a change: its snapshots, its branch, and its creation and removal."""
