"""The formats of an agent CLI's log: JSON events, Codex's transcript, or plain text.

A log interleaves stdout and stderr, and may be truncated at both ends. This module does no I/O.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

type TranscriptEvent = dict[str, Any]

_CODEX_MARKER = (
    r"^(?:OpenAI Codex v\d|tokens used\n[\d,. ]+$| (?:succeeded|exited \d+) in \d+m?s:$)"
)
_FIRST_EVENT = r'^\{"type":"(?:thread\.started|init)",'


def is_codex_transcript(output: str) -> bool:
    """Return True for a Codex transcript, which mostly echoes the prompt and tool output."""
    return re.search(_CODEX_MARKER, output, re.M) is not None


def parse_transcript_events(output: str) -> Iterator[TranscriptEvent]:
    """Yield the events of a JSON log, last first. JSON quoted in other output is ignored."""
    # JSON may hold U+2028 and the like unescaped, at which `splitlines` would split.
    lines = output.replace("\r\n", "\n").strip().split("\n")
    boundary_lines = (*lines[:2], lines[-1])
    has_json_boundary = lines[-1] == "}" or any(line.startswith('{"') for line in boundary_lines)
    if not (has_json_boundary or re.search(_FIRST_EVENT, output, re.M)):
        return
    if is_codex_transcript(output):
        return
    end_index = None
    for index in reversed(range(len(lines))):
        text = lines[index]
        if text == "}":
            end_index = index
        elif text == "{" and end_index:
            text, end_index = "\n".join(lines[index : end_index + 1]), None
        if text.startswith("{"):
            try:
                yield json.loads(text)
            except ValueError, RecursionError:
                continue
