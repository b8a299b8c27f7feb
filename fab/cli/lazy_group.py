"""Command groups that import and build only the command being run."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command_from_info
from typer.models import CommandInfo

from fab.cli.param_conversion import PlainParams

_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


@dataclass
class CommandEntry:
    """A registered command.

    `target` is its function or `CommandGroup`, or a "module:name" string that names a function, a
    `CommandGroup` or another `CommandEntry`. `summary` lets a help listing skip the import.
    """

    target: str | CommandGroup | Callable[..., None]
    summary: str = ""
    hidden: bool = False
    cls: type[PlainCommand] | None = None
    settings: dict[str, Any] = field(default_factory=dict)


class CommandGroup:
    """A table of commands. A function's docstring is its help, and ends in an `Example:` block.

    `sections` maps each heading of the help to its commands. The last also gets all the others.
    """

    def __init__(
        self,
        help: str,
        entries: dict[str, CommandEntry] | None = None,
        sections: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.help = help
        self.sections = sections or {"Commands": ()}
        self.entries = entries or {}
        self.callback: Callable[..., None] | None = None

    def command[Function: Callable[..., None]](
        self,
        name: str,
        *,
        hidden: bool = False,
        cls: type[PlainCommand] | None = None,
        **settings: Any,
    ) -> Callable[[Function], Function]:
        """Return a decorator that registers a function as the command `name`.

        `settings`, such as `ignore_unknown_options`, are passed to the command's context.
        """

        def register_function(function: Function) -> Function:
            self.entries[name] = CommandEntry(function, hidden=hidden, cls=cls, settings=settings)
            return function

        return register_function

    def add_subcommand(self, name: str, target: str | CommandGroup) -> None:
        """Register a subgroup, or the "module:name" of a command to import on first use."""
        self.entries[name] = CommandEntry(target)

    def set_callback[Function: Callable[..., None]](self, function: Function) -> Function:
        """Register the function that takes the group's own options.

        It runs before any subcommand. With none given, `ctx.invoked_subcommand` is None.
        """
        self.callback = function
        return function

    def build_typer_group(self, name: str) -> TyperGroup:
        """Build the typer group called `name`. Its subcommands are built on demand."""
        callback_command = _build_command(
            name, CommandEntry(self.callback or _show_help), self.callback or _show_help
        )
        group = _LazyGroup(
            name=name,
            help=_preserve_example_layout(self.help),
            callback=callback_command.callback,
            params=callback_command.params,
            invoke_without_command=True,
            context_settings=_CONTEXT_SETTINGS,
            rich_markup_mode=None,
        )
        group.entries, group.sections = self.entries, self.sections
        return group


class PlainCommand(PlainParams, TyperCommand):
    """A typer command whose parameters are converted without pydantic."""


class _LazyGroup(PlainParams, TyperGroup):
    entries: dict[str, CommandEntry]
    sections: Mapping[str, Sequence[str]]

    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(self.entries)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        entry = self.entries.get(cmd_name)
        if entry is None:
            return None
        target: object = entry.target
        if isinstance(target, str):
            module, _, attribute = target.partition(":")
            target = getattr(importlib.import_module(module), attribute)
        if isinstance(target, CommandEntry):
            entry, target = target, target.target
        if isinstance(target, CommandGroup):
            return target.build_typer_group(cmd_name)
        assert callable(target)
        return _build_command(cmd_name, entry, target)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.entries and not ctx.resilient_parsing:
            from fab.config.schema import format_suggestion

            hint = format_suggestion(args[0], self.entries)
            ctx.fail(f'unknown command "{args[0]}" for "{ctx.command_path}"{hint}')
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        summaries = {
            name: entry.summary or self.get_command(ctx, name).get_short_help_str(100)
            for name, entry in sorted(self.entries.items())
            if not entry.hidden
        }
        width = max(map(len, summaries), default=0)
        for index, (title, names) in enumerate(self.sections.items(), 1):
            selected = list(summaries) if index == len(self.sections) else names
            if rows := [(n.ljust(width), summaries.pop(n)) for n in selected if n in summaries]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _build_command(name: str, entry: CommandEntry, function: Callable[..., None]) -> Any:
    info = CommandInfo(
        name=name,
        callback=function,
        cls=entry.cls or PlainCommand,
        hidden=entry.hidden,
        help=_preserve_example_layout(inspect.getdoc(function) or ""),
        context_settings=_CONTEXT_SETTINGS | entry.settings,
    )
    return get_command_from_info(info, pretty_exceptions_short=False, rich_markup_mode=None)


def _preserve_example_layout(help_text: str) -> str:
    """Insert the marker that stops the help formatter from rewrapping the example."""
    return help_text.replace("\n\nExample", "\n\n\b\nExample")


def _show_help(ctx: typer.Context) -> None:
    if ctx.invoked_subcommand is None:
        print(ctx.get_help())
