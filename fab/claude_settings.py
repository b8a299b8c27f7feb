"""Lossless parsing and formatting of Claude Code's settings files. No I/O."""

import json
import re
from pathlib import Path
from typing import Any

from supervisor.errors import BadFileError


def parse_settings(text: str, path: Path) -> dict[str, Any]:
    """Parse `text` as a JSON object. Raise BadFileError for `path` if it is not one."""
    try:
        value = json.loads(text if text.strip() else "{}")
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON ({error.msg}); correct it and try again (nothing was changed)"
        raise BadFileError(path, cause, error.lineno) from None
    except RecursionError, ValueError:
        raise BadFileError(
            path, "is nested too deeply or contains a number that is too large; correct it"
        ) from None
    if not isinstance(value, dict):
        raise BadFileError(path, "should hold a JSON object, in braces; correct it")
    return value


def format_settings(value: dict[str, Any], original_text: str) -> str:
    """Format `value` as JSON with the indentation of `original_text`."""
    indent = re.search(r"^[ \t]+", original_text, re.M)
    text = json.dumps(value, indent=indent[0] if indent else 2, ensure_ascii=False)
    # A lone surrogate is valid as a JSON escape, but cannot be encoded as UTF-8.
    return text.encode(errors="backslashreplace").decode() + "\n"
