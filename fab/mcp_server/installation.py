"""Adds the server to the configuration files of agent CLIs, leaving their other settings alone."""

import os
import shutil
import sys
from collections.abc import MutableMapping, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from fab.claude_settings import format_settings, parse_settings
from fab.guard.approvals import WORKER_VARIABLES
from fab.mcp_server.commented_json import blank_comments, set_member
from supervisor.errors import BadFileError
from supervisor.storage import files

_SERVER_NAME = "fab"
_MAX_FILE_BYTES = 64 << 20
# By default Codex starts a turn without a server that takes over 1 s, as importing the SDK does.
_CODEX_STARTUP_WAIT_MS = 20_000
# Codex's default is 60 s, which is less than the longest `wait_for_news`.
_CODEX_TOOL_TIMEOUT_S = 600
# Codex gives a server only the variables that are named. A run's workers need the logins.
_CODEX_VARIABLES = (
    *WORKER_VARIABLES,
    *("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR"),
    *("OPENAI_API_KEY", "CODEX_API_KEY", "CODEX_HOME", "GEMINI_API_KEY", "GH_TOKEN"),
    *("SSH_AUTH_SOCK", "TMUX", "TMUX_PANE", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "FAB_KIT_PATH"),
)


class AgentCli(StrEnum):
    """An agent CLI that can be configured."""

    CLAUDE = "claude"
    CODEX = "codex"
    GEMINI = "gemini"


class Installation(NamedTuple):
    """The configuration file of `cli`, and its new text, which is None if it needs no change."""

    cli: AgentCli
    path: Path
    text: str | None


def install_server(clis: Sequence[AgentCli], project_root: Path | None) -> list[Installation]:
    """Configure `clis` for `project_root`, or for every project if it is None.

    Raises BadFileError, and writes nothing, if any of the files cannot be parsed.
    """
    command = _get_server_command(is_shared=project_root is not None)
    installations = [
        _plan_installation(cli, _get_config_path(cli, project_root), command)
        for cli in dict.fromkeys(clis)
    ]
    for _, path, text in installations:
        if text is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not (project_root or path.exists()):
                # The CLI will keep credentials in it.
                path.touch(files.PRIVATE_MODE)
            files.write_text(path, text)
    return installations


def _get_server_command(*, is_shared: bool) -> list[str]:
    """Return `fab mcp` for a file that a team may share, provided that PATH finds this program."""
    executable = shutil.which("fab")
    if is_shared and executable and os.path.realpath(executable) == os.path.realpath(sys.argv[0]):
        return ["fab", "mcp"]
    return [sys.executable, "-I", "-m", "fab", "mcp"]


def _get_config_path(cli: AgentCli, project_root: Path | None) -> Path:
    def get_directory(variable: str, default: Path) -> Path:
        return Path(os.environ.get(variable) or default)

    match cli:
        case AgentCli.CLAUDE if project_root:
            return project_root / ".mcp.json"
        case AgentCli.CLAUDE:
            return get_directory("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"
        case AgentCli.CODEX if project_root:
            return project_root / ".codex/config.toml"
        case AgentCli.CODEX:
            return get_directory("CODEX_HOME", Path.home() / ".codex") / "config.toml"
        case AgentCli.GEMINI:
            directory = project_root or get_directory("GEMINI_CLI_HOME", Path.home())
            return directory / ".gemini/settings.json"


def _plan_installation(cli: AgentCli, path: Path, command: list[str]) -> Installation:
    text = files.read_text(path, _MAX_FILE_BYTES) if path.exists() else ""
    fields: dict[str, object] = {"command": command[0], "args": command[1:]}
    if cli is AgentCli.CODEX:
        new_text = _edit_toml(text, path, fields)
    else:
        new_text = _edit_json(text, path, fields, allows_comments=cli is AgentCli.GEMINI)
    return Installation(cli, path, None if new_text == text else new_text)


def _edit_json(text: str, path: Path, fields: dict[str, object], *, allows_comments: bool) -> str:
    json_text = blank_comments(text) if allows_comments else text
    settings, keys = parse_settings(json_text, path), ("mcpServers", _SERVER_NAME)
    entry = _get_or_create_table(settings, keys, path)
    if fields.items() <= entry.items():
        return text
    entry.update(fields)
    return format_settings(settings, text) if json_text == text else set_member(text, keys, entry)


def _edit_toml(text: str, path: Path, fields: dict[str, object]) -> str:
    try:
        settings = tomlkit.parse(text)
    except (TOMLKitError, RecursionError) as error:
        cause = f"is not valid TOML ({error}); correct it and try again (nothing was changed)"
        raise BadFileError(path, cause) from None
    original = settings.unwrap()
    settings.setdefault("mcp_optional_startup_grace_ms", _CODEX_STARTUP_WAIT_MS)
    text_without_entry = tomlkit.dumps(settings)
    entry = _get_or_create_table(settings, ("mcp_servers", _SERVER_NAME), path)
    defaults = {"tool_timeout_sec": _CODEX_TOOL_TIMEOUT_S, "env_vars": list(_CODEX_VARIABLES)}
    entry.update(fields | {key: value for key, value in defaults.items() if key not in entry})
    if (expected := settings.unwrap()) == original:
        return text
    # tomlkit puts a new table directly after dotted keys, where it captures the keys that follow.
    table = tomlkit.dumps({"mcp_servers": {_SERVER_NAME: expected["mcp_servers"][_SERVER_NAME]}})
    for new_text in (tomlkit.dumps(settings), f"{text_without_entry}\n{table}"):
        with suppress(TOMLKitError):
            if tomlkit.parse(new_text).unwrap() == expected:
                return new_text
    raise BadFileError(path, f"cannot be edited safely; remove its server `{_SERVER_NAME}` first")


def _get_or_create_table(
    table: MutableMapping[str, Any], keys: Sequence[str], path: Path
) -> MutableMapping[str, Any]:
    for key in keys:
        if key not in table:
            table[key] = {}
        if not isinstance(table := table[key], MutableMapping):
            raise BadFileError(path, f"has a `{key}` that is not a mapping; correct it")
    return table
