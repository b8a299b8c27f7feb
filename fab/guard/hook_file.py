"""The guard's entry in a JSON file of hooks, which has one structure for all agent CLIs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fab.claude_settings import format_settings, parse_settings
from supervisor.errors import BadFileError
from supervisor.storage import files

PYTHON_ARGUMENTS = " -I -m fab.guard "


@dataclass(frozen=True)
class HookFile:
    """The hooks of `event` in the file at `path`. The rest of the file is preserved."""

    path: Path
    event: str
    tool_matcher: str

    def list_commands(self) -> list[str]:
        """Return the command of each of the guard's entries."""
        groups = self.load_settings().get("hooks", {}).get(self.event, [])
        return [hook["command"] for group in groups for hook in _list_guard_hooks(group)]

    def set_command(self, command: str | None) -> bool:
        """Make `command` the guard's only entry, or with None remove it. True if that changed."""
        settings = self.load_settings()
        hooks = settings.setdefault("hooks", {})
        groups = hooks.get(self.event, [])
        new_groups = _remove_guard_hooks(groups)
        if command:
            group = {
                "matcher": self.tool_matcher,
                "hooks": [{"type": "command", "command": command}],
            }
            # Codex identifies the hooks that the user trusts by their indexes.
            indexes = (index for index, each in enumerate(groups) if _list_guard_hooks(each))
            new_groups.insert(next(indexes, len(groups)), group)
        if new_groups == groups:
            return False
        hooks[self.event] = new_groups
        if not new_groups:
            del hooks[self.event]
        if not hooks:
            del settings["hooks"]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        files.write_text(self.path, format_settings(settings, self._read_text()))
        return True

    def load_settings(self) -> dict[str, Any]:
        """Return the file's content, which is empty if there is no file."""
        settings = parse_settings(self._read_text(), self.path)
        hooks = settings.get("hooks", {})
        if not isinstance(hooks, dict) or not isinstance(hooks.get(self.event, []), list):
            shape = f'{{"hooks": {{"{self.event}": [...]}}}}'
            raise BadFileError(self.path, f"should have the shape {shape}; correct it")
        return settings

    def _read_text(self) -> str:
        return files.read_text(self.path) if self.path.exists() else ""


def _list_guard_hooks(group: Any) -> list[Any]:
    hooks = group.get("hooks") if isinstance(group, dict) else None
    return [
        hook
        for hook in (hooks if isinstance(hooks, list) else [])
        if isinstance(hook, dict) and PYTHON_ARGUMENTS in str(hook.get("command"))
    ]


def _remove_guard_hooks(groups: list[Any]) -> list[Any]:
    remaining_groups = []
    for group in groups:
        if not (guard_hooks := _list_guard_hooks(group)):
            remaining_groups.append(group)
        elif other_hooks := [hook for hook in group["hooks"] if hook not in guard_hooks]:
            remaining_groups.append(group | {"hooks": other_hooks})
    return remaining_groups
