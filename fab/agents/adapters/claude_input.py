"""The program that writes Claude Code's stdin: the prompt, and then each new message.

It is part of the worker, so it needs no live run. Claude Code exits only at the end of its input,
so this program exits when the log shows the end of the turn. It imports only the standard library.

Arguments: the log, the directory of messages, the number of messages that the prompt has, and the
paths at which the worker may write its result.
"""

import json
import os
import select
import sys
import time
from pathlib import Path
from typing import BinaryIO

MESSAGE_PREFIX = "Message from the user: "
MESSAGE_ID_PREFIX = "fab00000-0000-4000-8000-"
# Faster polling would use enough CPU time to hide a stalled worker.
_POLL_INTERVAL_MS = 400
_FINAL_POLL_INTERVAL_MS = 25
# A wrapper script may read all of its input before it starts Claude Code.
_STARTUP_TIMEOUT_S = 60


def feed_input(log: BinaryIO, directory: Path, sent_count: int, result_paths: list[str]) -> None:
    """Write the prompt on stdin, and the messages in `directory` after the first `sent_count`."""
    _write_user_event(sys.stdin.buffer.read().decode(errors="replace"))
    # The poll reports an error once Claude Code has closed the pipe.
    (poller := select.poll()).register(sys.stdout, select.POLLHUP)
    deadline_s, has_started, unread = time.monotonic() + _STARTUP_TIMEOUT_S, False, b""
    while has_started or time.monotonic() < deadline_s:
        has_result = any(map(os.path.exists, result_paths))
        if poller.poll(_FINAL_POLL_INTERVAL_MS if has_result else _POLL_INTERVAL_MS):
            return
        *lines, unread = (unread + log.read()).split(b"\n")
        event_types = set(map(_parse_event_type, lines))
        if "result" in event_types:
            return
        has_started |= "system" in event_types
        path = directory / f"{sent_count + 1}.md"
        if path.exists() and not has_result:
            sent_count += 1
            _write_user_event(MESSAGE_PREFIX + path.read_text("utf-8"), sent_count)


def _parse_event_type(line: bytes) -> str:
    try:
        return str(json.loads(line)["type"])
    except ValueError, TypeError, KeyError, RecursionError:
        return ""


def _write_user_event(text: str, number: int = 0) -> None:
    event = {"type": "user", "message": {"role": "user", "content": text}}
    # Claude Code acknowledges a message with its `uuid`.
    identifier = {"uuid": f"{MESSAGE_ID_PREFIX}{number:012}"} if number else {}
    print(json.dumps(event | identifier), flush=True)


if __name__ == "__main__":
    import signal

    for signal_number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(signal_number, signal.SIG_DFL)
    with open(sys.argv[1], "rb") as log_file:
        feed_input(log_file, Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
