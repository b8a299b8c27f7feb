"""Providers: the agent programs that fab can start."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields

from fab.agents.shell import CommandTemplate, is_shell_invocation
from fab.config.cascade import Config
from fab.config.nested_dict import NestedDict, iterate_leaves
from fab.config.schema import KeyPath, format_suggestion
from supervisor.errors import FabError

_SHELL_BUILTINS = """
    ! . : [ [[ { alias case cd command echo eval exit export false for function if kill printf read
    set source test time trap true ulimit umask unset until wait while
"""


@dataclass(frozen=True)
class Provider:
    """An agent CLI. Each command is a template, and is empty if that mode is unsupported."""

    name: str
    interactive_command: str = ""
    headless_command: str = ""
    native: bool = False
    max_workers: int | None = None
    fallback: str | None = None
    status_line: bool = False
    reports_cost: bool = False
    profiles: Mapping[str, Mapping[str, str]] = field(default_factory=dict, hash=False)
    # The reply of gig, if it defines this provider. The commands are then complete, not templates.
    gig_result: NestedDict | None = field(default=None, hash=False)

    def get_command_template(self, *, headless: bool) -> str:
        """Return the headless or interactive template. Raise FabError if it is not configured."""
        key = "headless_command" if headless else "interactive_command"
        if command := self.headless_command if headless else self.interactive_command:
            return command
        raise FabError(
            f'provider "{self.name}" has no {key}; configure providers.{self.name}.{key}'
        )


_SETTINGS = {setting.name for setting in fields(Provider)}


def get_provider(config: Config, name: str, source_key: KeyPath = ()) -> Provider:
    """Return the provider `name`. `source_key` is the key that sets the name, for errors."""
    if settings := config.get_by_path("providers", name):
        return Provider(name, **{key: settings[key] for key in settings.keys() & _SETTINGS})
    names = sorted(config.get("providers"))
    location = (
        f"{config.find_defining_layers(source_key)[0].get_source_location(source_key)}: "
        if source_key
        else ""
    )
    raise FabError(
        f'{location}unknown provider "{name}" (available: {", ".join(names)}); configure it under '
        f"providers.{name} in fab/project/config.yaml{format_suggestion(name, names)}"
    )


def find_unknown_providers(config: Config, prefix: KeyPath) -> Iterator[str]:
    """Yield an error message for each key under `prefix` that names an unknown provider."""
    for path, name in iterate_leaves(config.get_by_path(*prefix), prefix):
        provider_keys = ("session", "workers", "provider", "fallback")
        if path[0] in ("agent", "providers") and path[-1] in provider_keys:
            try:
                get_provider(config, name, path)
            except FabError as error:
                yield str(error)


def list_providers(config: Config) -> list[Provider]:
    """Return the built-in and configured providers, sorted by name."""
    return [get_provider(config, name) for name in sorted(config.get("providers"))]


def get_executable(command: str) -> str | None:
    """Return the program that `command` starts, or None if only a shell can determine it."""
    words = next(iter(CommandTemplate(command).commands), [])
    while words and (words[0] in ("exec", "env") or re.match(r"[A-Za-z_]\w*=", words[0])):
        if words.pop(0).startswith("PATH="):
            return None
    for count in range(1, len(words)):
        if is_shell_invocation(words[:count]) and is_shell_invocation([words[0], "-c"]):
            return get_executable(words[count])
    if not words or words[0] in _SHELL_BUILTINS.split() or re.search(r"^[-~]|[$*?{<>]", words[0]):
        return None
    return words[0]
