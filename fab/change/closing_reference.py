"""The line that makes GitHub close the issue from which a change was added."""

import re

from fab.change.status import Status


def format_closing_reference(status: Status) -> str:
    """Return `Closes #N` if the `source` in `status` is a GitHub issue, and otherwise ""."""
    match = re.fullmatch(r"github:(\d+)", str(status.fields.get("source")))
    return f"Closes #{match[1]}" if match else ""
