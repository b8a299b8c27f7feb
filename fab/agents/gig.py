"""A client of gig, the program that stores agent CLIs, roles and presets for fab-kit."""

import json
import re
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from fab.agents.providers import Provider
from fab.config.cascade import warn_once
from fab.config.nested_dict import NestedDict, get_nested
from supervisor.errors import FabError

_SCHEMA = 1
_TIMEOUT_S = 30
_VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REMEDY = "update gig or fab"
# The fields of a result, each with the value that stands for an omitted one.
_EMPTY_RESULT: NestedDict = {
    "role": "",
    "registered": False,
    "preset": "",
    "cli": "",
    "model": "",
    "effort": "",
    "command": {"start": [], "run": [], "prompt": ""},
    "env": {},
    "can": {"run": False, "effort": [], "resume": False, "native": False},
    "skill_prefix": "",
}


def is_installed() -> bool:
    """Return True if gig is on PATH."""
    return shutil.which("gig") is not None


@cache
def query_role(
    directory: Path | None, role: str, cli: str | None, model: str | None, effort: str | None
) -> NestedDict:
    """Return the `result` of `gig who` for `role`, run in `directory`. Raise FabError on failure.

    The result is cached, so that `fab run` starts gig only while it checks its prerequisites.
    """
    argv = ["gig", "who", role]
    for flag, value in (("--cli", cli), ("--model", model), ("--effort", effort)):
        if value is not None:
            argv += [flag, value] if value else [f"{flag}="]
    try:
        process = subprocess.run(
            [*argv, "--json"],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise FabError(f"`gig who {role}` did not exit within {_TIMEOUT_S} s") from None
    try:
        reply = json.loads(process.stdout)
    except ValueError:
        reply = None
    if process.returncode:
        message = get_nested(reply, "error", "message") or process.stderr.strip()
        cause = str(message).removeprefix("gig: ") or f"exit code {process.returncode}"
        raise FabError(f"gig: {cause}")
    if (schema := get_nested(reply, "schema")) != _SCHEMA:
        found = "no JSON object with a schema" if schema is None else f"schema {schema}"
        raise FabError(f"gig printed {found}, and fab reads schema {_SCHEMA}; {_REMEDY}")
    warnings = reply.get("warnings")
    for warning in process.stderr.splitlines() + (warnings if isinstance(warnings, list) else []):
        warn_once(f"gig: {str(warning).removeprefix('gig: ')}")
    return normalize_result(reply.get("result"))


def normalize_result(result: Any) -> NestedDict:
    """Return the known fields of `result`, with none omitted. Raise FabError if one is invalid."""
    normalized: NestedDict = _normalize_field(result, _EMPTY_RESULT, "result")
    for name, value in normalized["env"].items():
        is_reference = re.fullmatch(rf"\${_VARIABLE_NAME}", str(value))
        is_toggle = value in ("0", "1", "true", "false")
        if not re.fullmatch(_VARIABLE_NAME, name) or not (is_reference or is_toggle):
            raise FabError(
                f'gig\'s env entry "{name}" must set a variable to $NAME, 0, 1, true or false; '
                + _REMEDY
            )
    return normalized


def build_provider(result: NestedDict) -> Provider:
    """Return the provider that runs the complete commands of a normalized `result`."""
    command = result["command"]
    assignments = "".join(
        f'{name}="{value}" ' if value.startswith("$") else f"{name}='{value}' "
        for name, value in sorted(result["env"].items())
    )
    interactive, headless = (
        assignments + shlex.join(command[key]) if command[key] else "" for key in ("start", "run")
    )
    mode, _, flag = command["prompt"].partition(":")
    if headless and (mode == "argument" or (mode == "flag" and flag)):
        headless += (f" {shlex.quote(flag)}" if flag else "") + ' "$(cat)"'
    return Provider(
        result["cli"],
        interactive,
        headless if result["can"]["run"] else "",
        native=result["can"]["native"],
        gig_result=result,
    )


def _normalize_field(value: Any, empty_value: Any, key: str) -> Any:
    if value is None:
        return empty_value
    if type(value) is not type(empty_value) or (
        isinstance(value, list) and not all(isinstance(item, str) for item in value)
    ):
        raise FabError(f"gig's {key} does not match schema {_SCHEMA}; {_REMEDY}")
    if isinstance(value, dict) and empty_value:
        return {
            name: _normalize_field(value.get(name), item, f"{key}.{name}")
            for name, item in empty_value.items()
        }
    return value
