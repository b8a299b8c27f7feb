"""Parsing with tree-sitter's bash grammar, and rewriting of input that the grammar misparses."""

import re
import shlex
import time
from collections.abc import Iterator
from itertools import pairwise, takewhile

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_PARSER = Parser(Language(tree_sitter_bash.language()))
_HERE_DOCUMENT_MARKER = r"""(?<!<)<<-? *(['"\\]?)([A-Za-z_]\w*)['"]?"""
_SIMPLE_NODE_TYPES = (
    "command",
    "declaration_command",
    "unset_command",
    "file_redirect",
    "redirected_statement",
)
_MAX_REPAIR_PASSES = 5
MAX_PIPES = 4000
_CHUNK_BYTES = 512
_BASE_TIMEOUT_S, _TIMEOUT_PER_BYTE_S = 0.1, 2e-6


class TooComplexError(Exception):
    """An error for a command that is too long or too deeply nested to analyze."""


def parse_script(script: str) -> Node:
    """Return the syntax tree of `script` or an equivalent. It may still contain errors."""
    data = script.encode(errors="replace")
    root = _parse_bytes(data)
    if "<<" in script and (root.has_error or any(_find_repairs(root, data))):
        data = _convert_here_documents(script).encode(errors="replace")
        root = _parse_bytes(data)
    for _ in range(_MAX_REPAIR_PASSES):
        repairs = sorted(_find_repairs(root, data))
        if not repairs:
            break
        spans = pairwise([(0, b""), *repairs, (len(data), b"")])
        data = b"".join(insert + data[start:end] for (start, insert), (end, _) in spans)
        root = _parse_bytes(data)
    return root


def _parse_bytes(data: bytes) -> Node:
    """Parse with a timeout.

    Some errors take quadratic time, and a hook that times out blocks nothing.
    """
    # A syntax error after a long pipeline takes quadratic memory too, in a single step.
    if data.count(b"|") > MAX_PIPES:
        raise TooComplexError
    if len(data) > 4 * _CHUNK_BYTES:
        deadline = time.process_time() + _BASE_TIMEOUT_S + _TIMEOUT_PER_BYTE_S * len(data)
        _PARSER.parse(
            lambda offset, _: (
                data[offset : offset + _CHUNK_BYTES] if time.process_time() < deadline else b""
            )
        )
        if time.process_time() >= deadline:
            raise TooComplexError
    return _PARSER.parse(data).root_node


def get_node_text(node: Node) -> str:
    """Return the source text of `node`."""
    return (node.text or b"").decode(errors="replace")


def _convert_here_documents(script: str) -> str:
    """Rewrite here-documents as here-strings.

    The grammar fails on a here-document whose marker is followed by `;` or `2>&1 |`.
    """
    lines = iter(script.split("\n"))

    def convert_marker(marker: re.Match[str]) -> str:
        body = "\n".join(takewhile(lambda line: line.lstrip("\t") != marker[2], lines))
        return "<<<" + (shlex.quote(body) if marker[1] else '"' + body.replace('"', r"\"") + '"')

    return "\n".join([re.sub(_HERE_DOCUMENT_MARKER, convert_marker, line) for line in lines])


def _find_repairs(root: Node, data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield (offset, text) insertions that make the grammar end each command where bash does.

    The grammar parses the next line as more arguments after a pipeline of three, or if that line
    starts with a backslash. After an argument `==` it continues as if inside `[[ ]]`.
    """
    stack = [root]
    while stack:
        node = stack.pop()
        children = [child for child in node.children if child.type != "comment"]
        stack += children
        if node.type in _SIMPLE_NODE_TYPES:
            for before, after in pairwise(children):
                if after.type in ("==", "=~"):
                    yield after.start_byte, b"\\"
                elif b"\n" in data[before.end_byte : after.start_byte + 1].replace(b"\\\n", b""):
                    yield before.end_byte, b";"
