"""The location of a new pane, as `fab dispatch open` and `restart` print it."""

from fab.cli.output import print_warning
from supervisor.record import AttemptRecord


def describe_pane(record: AttemptRecord) -> str:
    """Describe the location of the pane in `record`. Warn if splitting a pane for it failed."""
    tmux_location = record.location.tmux
    assert tmux_location
    if tmux_location.split_failure_reason:
        print_warning(
            f"{tmux_location.split_failure_reason}, so the worker has a window of its own"
        )
    placement = "split, title" if tmux_location.is_split else "window"
    host = f", host {record.host}: {record.attach_command}" if record.host else ""
    return f"pane {record.pane}, {placement} {record.window}{host}"
