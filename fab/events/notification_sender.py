"""The detached process that delivers notifications.

It inherits the outbox's lock, and exits when the outbox is empty. A notification is moved to
`sent/` before it is delivered, so none is delivered twice.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from fab.events.log import EventLog
from fab.events.notification_webhook import post_notification
from fab.events.notifications import Outbox, list_receivers
from fab.project import Project

TIMEOUT_S = 30


def send_pending(outbox: Outbox, lock_fd: int | None) -> None:
    """Deliver the notifications in `outbox`, oldest first, and log a warning for each failure.

    `lock_fd` holds the outbox's lock and is closed here. With None, nothing is delivered.
    """
    while lock_fd is not None:
        for path in sorted(outbox.due_dir.glob("[!.]*"), key=lambda path: path.stat().st_mtime_ns):
            notification = json.loads(path.rename(outbox.sent_dir / path.name).read_bytes())
            for receiver in list_receivers(outbox.project):
                if failure := send_notification(notification, receiver):
                    message = f"a notification was not delivered ({failure}); check run.notify"
                    EventLog(outbox.project).emit_event("warning", message)
        os.close(lock_fd)
        lock_fd = outbox.try_lock() if any(outbox.due_dir.glob("[!.]*")) else None


def send_notification(notification: dict[str, Any], receiver: str) -> str | None:
    """Deliver `notification` to `receiver`, a webhook URL or a shell command.

    Returns None, or the cause of the failure. The cause never quotes `receiver`, which may be
    secret.
    """
    if receiver.lower().removeprefix("ntfy+").startswith(("http://", "https://")):
        return post_notification(notification, receiver)
    try:
        return _run_command(notification, receiver)
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or "a malformed command"


def _run_command(notification: dict[str, Any], command: str) -> str | None:
    names = ("event", "title", "text", "change")
    env = os.environ | {f"FAB_NOTIFY_{name.upper()}": notification.get(name, "") for name in names}
    with subprocess.Popen(
        command, shell=True, env=env, stdin=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            process.communicate(json.dumps(notification).encode() + b"\n", TIMEOUT_S)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return f"the command timed out after {TIMEOUT_S} s"
    return f"the command exited with {process.returncode}" if process.returncode else None


if __name__ == "__main__":
    send_pending(Outbox(Project(Path(sys.argv[1]))), int(sys.argv[2]))
