"""YAML serialization with fab-kit's layout and quoting, so that both tools write the same bytes."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from supervisor.storage.yaml.read import PlainScalar

# Some YAML parsers read these, unquoted, as a null, a boolean, a number or a timestamp.
_NON_STRING_PATTERN = (
    r"(?i)|~|null|true|false|y|n|yes|no|on|off|<<|[-+]?\.inf|\.nan"
    r"|[-+]?(0x[\da-f_]+|0o[0-7_]+|0b[01_]+|(\d[\d_]*(\.[\d_]*)?|\.\d[\d_]*)(e[-+]?\d+)?)"
    r"|[-+]?\d[\d_]*(:[0-5]?\d)+(\.[\d_]*)?"
    r"|\d{4}-\d\d?-\d\d?([t ]\d\d?:\d\d?:\d\d?(\.\d+)?(z|[-+]\d\d:\d\d)?)?"
)
_SYNTAX = r"""^[\s#,\[\]{}&*!|>'"%@`]|^[-?]( |$)|^(---|\.\.\.)|:( |$)| #|\s$"""
_FLOW_SYNTAX = r"[,?:\[\]{}]"
_UNPRINTABLE = "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe-\U0010ffff]"
_SCALARS = (str, int, float)


class FlowMapping(dict[str, Any]):
    """A mapping to be written on one line, in braces."""


def dump_document(value: Any, indent: int = 4) -> str:
    """Serialize `value` as a YAML document, preserving the order of mappings."""
    if not is_block(value):
        return format_inline(value) + "\n"
    return "".join(line + "\n" for line in format_block(value, 0, indent))


def is_block(value: Any) -> bool:
    """Return True if `value` is serialized in block style."""
    if isinstance(value, _SCALARS) or type(value) is FlowMapping:
        return False
    return isinstance(value, Mapping | list | tuple) and bool(value)


def format_block(value: Any, column: int, indent: int) -> list[str]:
    """Return the lines of the mapping or list `value`, starting at `column`."""
    margin = " " * column
    child_column = (column // indent + 1) * indent
    lines = []
    if isinstance(value, Mapping):
        for key, item in value.items():
            if is_block(item):
                lines += [
                    f"{margin}{format_inline(key)}:",
                    *format_block(item, child_column, indent),
                ]
            else:
                lines += _format_leaf(f"{margin}{format_inline(key)}: ", item, child_column)
        return lines
    for item in value:
        if is_block(item):
            first, *rest = format_block(item, column + 2, indent)
            lines += [f"{margin}- {first.lstrip(' ')}", *rest]
        else:
            lines += _format_leaf(f"{margin}- ", item, column + 2)
    return lines


def format_inline(value: Any, in_flow: bool = False) -> str:
    """Serialize `value` on one line. `in_flow` means that it is inside brackets or braces."""
    if isinstance(value, PlainScalar):
        return value
    if isinstance(value, str):
        return _format_string(str(value), in_flow)
    if type(value) is int:
        return str(value)
    if isinstance(value, Mapping):
        pairs = (
            f"{format_inline(key, True)}: {format_inline(item, True)}"
            for key, item in value.items()
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(format_inline(item, True) for item in value) + "]"
    return json.dumps(value)


def _format_leaf(prefix: str, value: Any, column: int) -> list[str]:
    if not isinstance(value, str) or not _can_use_literal_block(value):
        return [prefix + format_inline(value)]
    body = [" " * column + line if line else "" for line in value.removesuffix("\n").split("\n")]
    return [prefix + ("|" if value.endswith("\n") else "|-"), *body]


def _can_use_literal_block(text: str) -> bool:
    return "\n" in text and not re.search(r"\A\s|[ \t]$|\n\n\Z|" + _UNPRINTABLE, text, re.M)


@lru_cache(maxsize=256)
def _format_string(text: str, in_flow: bool) -> str:
    if text.isascii() and text.isprintable():
        needs_escapes = False
    else:
        needs_escapes = bool(re.search(r"[\t\n]|" + _UNPRINTABLE, text))
    if needs_escapes:
        return re.sub(_UNPRINTABLE, _escape_character, json.dumps(text, ensure_ascii=False))
    if re.fullmatch(_NON_STRING_PATTERN, text):
        return f'"{text}"'
    if re.search(_SYNTAX, text) or (in_flow and re.search(_FLOW_SYNTAX, text)):
        return "'" + text.replace("'", "''") + "'"
    return text


def _escape_character(match: re.Match[str]) -> str:
    # A lone surrogate stands for a byte that was not UTF-8, and YAML cannot hold one.
    code = 0xFFFD if "\ud800" <= match[0] <= "\udfff" else ord(match[0])
    return f"\\U{code:08X}" if code > 0xFFFF else f"\\u{code:04X}"
