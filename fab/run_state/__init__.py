"""The run state of a change: its model, its state machine, its decisions and its store."""
