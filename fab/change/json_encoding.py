"""JSON in the same bytes as fab-kit writes."""

import json
from typing import Any

# fab-kit escapes these, and the same event should be the same bytes from either tool.
_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "\u2028\u2029"}
_HTML_ESCAPES = _ESCAPES | {ord(char): f"\\u{ord(char):04x}" for char in "<>&"}


def encode_json(value: object, *, escape_html: bool = True, **options: Any) -> str:
    """Encode `value` as fab-kit does, with its escapes and with a field of 3.0 as 3.

    `options` are passed to `json.dumps`.
    """
    if isinstance(value, dict):
        value = {name: _convert_integral_float(field) for name, field in value.items()}
    text = json.dumps(value, ensure_ascii=False, **options)
    return (
        text.translate(_HTML_ESCAPES if escape_html else _ESCAPES).encode(errors="replace").decode()
    )


def _convert_integral_float(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value
