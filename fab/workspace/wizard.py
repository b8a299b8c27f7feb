"""`fab setup`: a few questions, each of whose answers is one configuration key."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from fab.agents.modes import DispatchMode, get_tmux_problem, select_mode
from fab.agents.providers import list_providers
from fab.config import edit
from fab.config.cascade import Config, read_config, warn_once
from fab.config.locations import ConfigFile, get_system_config_file
from fab.config.schema import resolve_key
from fab.config.show import check_shadowing, format_layer_label
from fab.project import Project
from fab.workspace.setup_check import find_missing_programs, format_capabilities
from supervisor.errors import FabError
from supervisor.storage.yaml.write import format_inline
from supervisor.text import strip_control_characters

_ROLE_PROVIDER_KEYS = {"operator": "agent.session", "review": "agent.workers"}


def run_wizard(
    project: Project | None, target: ConfigFile, read_reply: Callable[[str], str]
) -> None:
    """Ask the questions and write the answers to `target` after a final confirmation.

    `read_reply` displays a prompt and returns the reply.
    """
    _refresh_system_file(get_system_config_file(target.formats))
    questionnaire = _Questionnaire(read_config(project), read_reply)
    print(f"Answers go to {target.path}. Enter keeps the value in brackets.")
    questionnaire.ask_questions()
    if not questionnaire.changes:
        print("\nnothing to change")
        return
    print(f"\nChanges to the {target.tier} configuration, {target.path}:")
    for key, value in questionnaire.changes.items():
        old = questionnaire.config.get(key)
        old_text = "(inherit)" if old is None else format_inline(old)
        print(strip_control_characters(f"  {key}: {old_text} → {format_inline(value)}"))
    if not questionnaire.ask_confirmation("Write them?", default=True):
        print("Nothing was written.")
        return
    for key, value in questionnaire.changes.items():
        edit.set_value(target, key, value)
        if (file := target.select_file(key)) != target:
            print(f"{key} is in {file.path}, where fab-kit does not delete it.")
        if warning := check_shadowing(read_config(project), key, target.tier):
            warn_once(warning)
    print("Saved. `fab setup check` tells whether it can all run here.")


def _refresh_system_file(system: ConfigFile) -> None:
    try:
        is_writable = system.read_path.exists() and not system.formats.is_unknown
        if is_writable and edit.upgrade_config_file(system, check=True).is_changed:
            edit.upgrade_config_file(system)
            print(f"Refreshed the reference in {system.path}.")
    except (FabError, OSError) as error:
        warn_once(f"{error} (the file was not refreshed)")


class _Questionnaire:
    def __init__(self, config: Config, read_reply: Callable[[str], str]) -> None:
        self.config = config
        self.read_reply = read_reply
        self.changes: dict[str, Any] = {}
        self.providers = {provider.name: provider for provider in list_providers(config)}

    def ask_questions(self) -> None:
        """Ask every question, and collect the changed values in `changes`."""
        installed = {
            name: format_capabilities(provider)
            for name, provider in self.providers.items()
            if not find_missing_programs(provider)
        }
        if not installed:
            print(f"No agent CLI is on PATH. Install one of: {', '.join(self.providers)}.")
        self.ask_choice("agent.session", installed)
        self.ask_choice("agent.workers", installed)
        self.ask_choice("dispatch.mode", self.list_available_modes())
        if self.ask_confirmation("\nSee the advanced settings?", default=False):
            for role, provider_key in _ROLE_PROVIDER_KEYS.items():
                self.ask_choice(
                    f"agent.profiles.{role}.provider",
                    installed,
                    unset_label=f"(inherit {provider_key})",
                )
            widths = {str(percent): percent for percent in range(1, 100)}
            self.ask_setting("dispatch.column_width", widths, "a number from 1 to 99")
            self.ask_setting("dispatch.reap_done", {"true": True, "false": False}, "true or false")

    def list_available_modes(self) -> dict[str, str]:
        """Return the descriptions of the modes that the selected worker provider supports here."""
        provider = self.providers.get(
            self.changes.get("agent.workers") or self.config.get("agent.workers")
        )
        descriptions = {
            DispatchMode.PANE: "in tmux panes that you can watch; else native, else headless",
            DispatchMode.NATIVE: "as sub-agents of your session; else headless",
            DispatchMode.HEADLESS: "as background processes",
        }
        available, problem = {}, get_tmux_problem()
        for mode, description in descriptions.items():
            with suppress(FabError):
                if provider and select_mode(mode, provider, tmux_problem=problem).mode is mode:
                    available[mode.value] = description
        return available

    def ask_choice(self, key: str, options: Mapping[str, str], unset_label: str = "") -> None:
        """Ask for `key` with a numbered menu of `options`, which maps values to descriptions."""
        numbered = dict(zip(map(str, range(1, len(options) + 1)), options, strict=True))
        menu = "".join(
            f"\n  {number}) {name} — {options[name]}" for number, name in numbered.items()
        )
        answers = numbered | {name.lower(): name for name in options}
        self.ask_setting(
            key, answers, " or ".join(options) or "nothing else here", menu, unset_label
        )

    def ask_setting(
        self,
        key: str,
        answers: Mapping[str, Any],
        valid_answers: str,
        menu: str = "",
        unset_label: str = "",
    ) -> None:
        """Ask for `key` until the reply is empty or in `answers`, which maps replies to values."""
        path, node = resolve_key(key)
        current, layers = self.config.get(key), self.config.find_defining_layers(path)
        current_text = (
            f"{format_inline(current)}, from {format_layer_label(layers[0])}"
            if layers
            else unset_label
        )
        description = node.field.description if node.field else ""
        print(strip_control_characters(f"\n{description} (`fab config explain {key}`){menu}"))
        while (
            reply := self.read_reply(strip_control_characters(f"{key} [{current_text}]: "))
            .strip()
            .lower()
        ):
            if reply in answers:
                if answers[reply] != current:
                    self.changes[key] = answers[reply]
                return
            print(strip_control_characters(f"Press Enter to keep it, or answer {valid_answers}."))

    def ask_confirmation(self, question: str, *, default: bool) -> bool:
        """Ask a yes-or-no `question`. An empty reply returns `default`."""
        reply = self.read_reply(f"{question} [{'Y/n' if default else 'y/N'}] ").strip().lower()
        return reply in ("y", "yes") if reply else default
