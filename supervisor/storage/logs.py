"""Log file reads that use bounded memory."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_BLOCK_BYTES = 64 * 1024


def seek_tail(file: BinaryIO, lines: int) -> None:
    """Move to the start of the last `lines` lines."""
    end = position = file.seek(0, os.SEEK_END)
    while position:
        start = max(0, position - _BLOCK_BYTES)
        file.seek(start)
        block = file.read(position - start)
        # The last line's own newline starts no further line.
        index = len(block) - (position == end and block.endswith(b"\n"))
        while (index := block.rfind(b"\n", 0, index)) >= 0:
            lines -= 1
            if not lines:
                file.seek(start + index + 1)
                return
        position = start
    file.seek(0)


def read_blocks(file: BinaryIO) -> Iterator[bytes]:
    """Iterate over `file` in blocks, from its position to its current end."""
    return iter(lambda: file.read(16 * _BLOCK_BYTES), b"")


def read_tail(path: Path, limit_bytes: int = 256 * 1024) -> str:
    """Return the complete lines in the last `limit_bytes` of `path`, or "" if it is missing."""
    try:
        with open(path, "rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - limit_bytes))
            text = file.read(limit_bytes).decode(errors="replace")
    except FileNotFoundError:
        return ""
    return (text.partition("\n")[2] or text) if start else text


def read_last_lines(path: Path, count: int = 40) -> str:
    """Return at most the last `count` lines and 16 KiB of the log at `path`."""
    return "\n".join(read_tail(path, 16 * 1024).rstrip().split("\n")[-count:])
