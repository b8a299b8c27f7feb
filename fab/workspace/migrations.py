"""The implementation of each file in the kit's `migrations/`. Every step is idempotent.

Renamed, retired and moved configuration keys need no step: `upgrade-repo` ends with the same work
as `fab config upgrade`. The archive is migrated outside the transaction, because git stages it.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fab.claude_settings import format_settings, parse_settings
from fab.config.nested_dict import get_nested
from fab.project import Project
from fab.workspace.file_transaction import FileTransaction
from supervisor.git import Git
from supervisor.storage import yaml
from supervisor.storage.yaml.edit import rewrite_document

_ROLES_OF_TIER = {"thinking": ("default", "review"), "ship": ("fast",)}
_RETIRED_HOOK = re.compile(r"fab hook [\w-]+|bash \S*fab/\.kit/hooks/[\w-]+\.sh")
_AGENT_DIRECTORY_RULES = re.compile(
    r"(?m)^(?:# Optional - ignore agent specific folders *\n)?"
    r"/?\.(?:agents|claude|cursor|opencode|codex|kimi|gemini)(?:/\*?)? *(?:\n|\Z)"
)


@contextmanager
def _edit_config(transaction: FileTransaction) -> Iterator[dict[str, Any]]:
    """Yield the project's configuration for editing in place, preserving its comments."""
    path = Project(transaction.root).config_path
    text = transaction.read_file(path) or ""
    config = yaml.load_mapping(text, path)
    nonempty_keys = [key for key, value in config.items() if value]
    yield config
    emptied_keys = [key for key in nonempty_keys if config.get(key) == {}]
    transaction.write_file(
        path,
        rewrite_document(
            text, {key: value for key, value in config.items() if key not in emptied_keys}, path
        ),
    )


def _get_mapping(tree: Any, *keys: str) -> dict[str, Any]:
    """Return the mapping at `keys`, or a detached empty one if there is none."""
    mapping = get_nested(tree, *keys)
    return mapping if isinstance(mapping, dict) else {}


def _ensure_mapping(tree: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        if not isinstance(tree.get(key), dict):
            tree[key] = {}
        tree = tree[key]
    return tree


def _migrate_providers_and_roles(transaction: FileTransaction) -> None:
    with _edit_config(transaction) as config:
        agent, tiers = _get_mapping(config, "agent"), _get_mapping(config, "agent", "tiers")
        existing_keys = _get_mapping(config, "providers", "claude").keys() & {
            "session_command",
            "interactive_command",
        }
        if agent.get("spawn_command") and not existing_keys:
            _ensure_mapping(config, "providers", "claude")["interactive_command"] = agent.pop(
                "spawn_command"
            )
        for name in tiers:
            if command := _get_mapping(tiers, name).pop("spawn_command", None):
                _ensure_mapping(config, "providers", f"{name}-cli")["headless_command"] = command
                tiers[name]["provider"] = f"{name}-cli"
        for tier, roles in _ROLES_OF_TIER.items():
            if profile := tiers.pop(tier, None):
                tiers |= {role: profile for role in roles if role not in tiers}
        if _get_mapping(config, "review_tools").get("copilot") is False:
            path = Project(transaction.root).settings_dir / "code-review.md"
            transaction.write_file(
                path, _disable_copilot(transaction.read_file(path) or "# Code Review\n")
            )
        config.pop("review_tools", None)


def _disable_copilot(policy: str) -> str:
    if not re.search(r"^## Review Tools *\n", policy, re.M):
        policy = policy.rstrip("\n") + "\n\n## Review Tools\n"
    policy = re.sub(r"(?m)^- copilot: \w+\n", "", policy)
    return re.sub(r"(?m)^## Review Tools *\n", "\\g<0>\n- copilot: false\n", policy, count=1)


def _remove_version_key(transaction: FileTransaction) -> None:
    with _edit_config(transaction) as config:
        config.pop("fab_version", None)


def _remove_retired_hooks(transaction: FileTransaction) -> None:
    transaction.allowed_roots += Git(transaction.root).list_worktrees()
    for tree in dict.fromkeys(transaction.allowed_roots):
        path = tree / ".claude/settings.local.json"
        text = transaction.read_file(path) or ""
        settings = parse_settings(text, path)
        hooks = _get_mapping(settings, "hooks")
        if (remaining := _filter_hooks(hooks)) != hooks:
            settings["hooks"] = remaining
            if not remaining:
                del settings["hooks"]
            transaction.write_file(path, format_settings(settings, text))


def _filter_hooks(events: dict[str, Any]) -> dict[str, Any]:
    """Remove the retired hooks, and each matcher and event that becomes empty."""
    remaining = {}
    for event, matchers in events.items():
        if not isinstance(matchers, list) or not matchers:
            remaining[event] = matchers
        elif active := [active for matcher in matchers for active in _filter_matcher(matcher)]:
            remaining[event] = active
    return remaining


def _filter_matcher(matcher: Any) -> Iterator[Any]:
    hooks = _get_mapping(matcher).get("hooks")
    if not isinstance(hooks, list) or not hooks:
        yield matcher
    elif active := [
        hook
        for hook in hooks
        if not _RETIRED_HOOK.fullmatch(str(_get_mapping(hook).get("command")))
    ]:
        yield matcher | {"hooks": active}


def _migrate_dispatch_mode(transaction: FileTransaction) -> None:
    with _edit_config(transaction) as config:
        watchable = _get_mapping(config, "dispatch").pop("watchable", False)
        if _get_mapping(config, "providers", "claude").get("dispatch_command"):
            _ensure_mapping(config, "dispatch").setdefault("mode", "headless")
        elif watchable is True:
            _ensure_mapping(config, "dispatch").setdefault("mode", "pane")


def _remove_agent_directory_rules(transaction: FileTransaction) -> None:
    path = transaction.root / ".gitignore"
    if text := transaction.read_file(path):
        transaction.write_file(path, _AGENT_DIRECTORY_RULES.sub("", text))


MIGRATION_STEPS: dict[str, Callable[[FileTransaction], None]] = {
    "2.12.1-to-2.13.0.md": _migrate_providers_and_roles,
    "2.14.0-to-2.15.0.md": _remove_version_key,
    "2.15.7-to-2.15.8.md": _remove_retired_hooks,
    "2.17.3-to-2.18.0.md": _migrate_dispatch_mode,
    "2.22.0-to-2.23.0.md": _remove_agent_directory_rules,
}
