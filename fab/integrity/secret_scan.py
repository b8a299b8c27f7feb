"""Finding likely secrets in added lines, with Kingfisher, whose scan makes no network call."""

import re
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fab.integrity.diff import FileDiff

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

EXEMPTION = "kingfisher:ignore"
# Checksums in lock files and pinned revisions are random, but are not secrets.
_DIGEST = re.compile(r"\b(?:sha\d+[-:=]|h1:|checksum = \")[\w+/=]+|(?:@|commit/)[0-9a-f]{40}\b")
_CREDENTIAL_SYNTAX = re.compile(r"PRIVATE KEY|A[KS]IA[A-Z0-9]{16}|://[^\s/:@]*:[^\s/@]+@")
_TOKEN = re.compile(r"[A-Za-z0-9+/_=-]{20,}")
_CLASS_TRANSITION = re.compile(r"[a-z](?=[A-Z][a-z]?[A-Z0-9])|[A-Za-z](?=\d)|\d(?=[A-Za-z])")
_MIN_TRANSITIONS = 4
_scanner_lock = threading.Lock()


class Finding(NamedTuple):
    """A likely secret. `line_number` counts from 1 in the scanned lines."""

    line_number: int
    rule: str
    value: str


def find_secrets(file_diffs: Sequence[FileDiff]) -> list[str]:
    """Return the location and rule of each likely secret that is added, but not its value."""
    return [finding for each in file_diffs for finding in _scan_file_diff(each)]


def may_contain_secret(text: str) -> bool:
    """Return whether `text` justifies loading the scanner, which takes most of a second."""
    return bool(_CREDENTIAL_SYNTAX.search(text)) or any(
        len(_CLASS_TRANSITION.findall(token)) >= _MIN_TRANSITIONS
        for token in _TOKEN.findall(_DIGEST.sub("", text))
    )


def scan_text(lines: Sequence[str]) -> list[Finding]:
    """Return the likely secrets in those of `lines` that have no exemption."""
    text = "".join("\n" if EXEMPTION in line else f"{line}\n" for line in lines)
    if not may_contain_secret(text):
        return []
    with _scanner_lock:
        scanner = _load_scanner()
    return [
        Finding(each.location["line"], each.rule_id.partition(".")[2], each.secret)
        for each in scanner.scan(text.encode(errors="replace").decode())
        if each.visible
    ]


def _scan_file_diff(file_diff: FileDiff) -> Iterator[str]:
    findings = scan_text([text for _, text in file_diff.added_lines])
    # A value that the file already had is not this change's.
    removed_text = "\n".join(file_diff.removed_lines)
    rules = {each.line_number: each.rule for each in findings if each.value not in removed_text}
    for line_number, rule in sorted(rules.items()):
        yield f"{file_diff.path}:{file_diff.added_lines[line_number - 1][0]} ({rule})"


@cache
def _load_scanner() -> Scanner:
    from kingfisher_sdk import DetectionPolicy, Rules, Scanner

    rules = Rules([Path(__file__).with_name("secret_rules.yaml")])
    # The scanner would extend an exemption to the neighbouring lines.
    return Scanner(rules, policy=DetectionPolicy(inline_ignores=False, markup_context=False))
