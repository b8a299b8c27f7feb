"""Commands that describe fab itself."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer

from fab import __version__
from fab.cli.command_registry import root_group
from fab.cli.output import print_json
from fab.kit_files import get_bundled_kit_dir, get_kit_dir
from supervisor.errors import UsageError

_OMITTED_FROM_DUMP = ("completion", "help")
_PIPED_WIDTH = 78


def print_kit_path() -> None:
    """Print the directory of the kit, with a newline only in a project pinned to 2.28.2 or later.

    The kit holds the skills, stage prompts and templates. FAB_KIT_PATH overrides it.

    Example:
      ls "$(fab kit-path)/templates"
    """
    from fab.formats import get_formats
    from fab.project import find_project

    project = find_project()
    print(get_kit_dir(), end="\n" if project and get_formats(project).kit_path_newline else "")


def print_skill(topic: Annotated[str | None, typer.Argument(hidden=True)] = None) -> None:
    """Print one page of Markdown that tells an agent how to use fab.

    Example:
      fab skill
    """
    if topic is None:
        print((get_bundled_kit_dir() / "skill.md").read_text(encoding="utf-8"), end="")
    elif topic != "topics":
        raise UsageError(f'unknown topic "{topic}"; `fab skill` has one page')


def _complete_command(incomplete: str) -> list[str]:
    return [name for name, entry in root_group.entries.items() if not entry.hidden]


def show_help(
    ctx: typer.Context,
    command: Annotated[
        list[str] | None,
        typer.Argument(help="The words of a command.", autocompletion=_complete_command),
    ] = None,
) -> None:
    """Show the help of a command.

    Example:
      fab help dispatch wait
    """
    context: Any = ctx.find_root()
    for name in command or ():
        if not hasattr(context.command, "resolve_command"):
            context.fail(f'unknown command "{name}" for "{context.command_path}"')
        context = create_context(context.command.resolve_command(context, [name])[1], name, context)
    print(context.get_help())


def dump_help() -> None:
    """Print every command and its help as JSON.

    Example:
      fab help-dump
    """
    tree = _serialize_command(create_root_context())
    print_json({"tool": "fab", "version": __version__, "schema_version": 1, "root": tree})


def create_root_context() -> Any:
    """Create the context of `fab` itself, with a help width independent of the terminal."""
    context = create_context(root_group.build_typer_group("fab"), "fab", None)
    context.terminal_width = _PIPED_WIDTH
    return context


def create_context(command: Any, name: str, parent: Any) -> Any:
    """Create a context for `command`, invoked as `name` under `parent`, without parsing."""
    return command.context_class(command, parent, name, **command.context_settings)


def list_subcommands(context: Any, excluded_names: Sequence[str] = ()) -> Iterator[Any]:
    """Yield the contexts of the visible subcommands of `context`, sorted by name."""
    for name, entry in sorted(getattr(context.command, "entries", {}).items()):
        if not entry.hidden and name not in excluded_names:
            yield create_context(context.command.get_command(context, name), name, context)


def _serialize_command(context: Any) -> dict[str, Any]:
    command = context.command
    return {
        "name": context.info_name,
        "path": context.command_path,
        "short": " ".join(command.help.partition("\n\n")[0].split()),
        "usage": " ".join((context.command_path, *command.collect_usage_pieces(context))).strip(),
        "text": context.get_help() + "\n",
        "commands": [
            _serialize_command(child) for child in list_subcommands(context, _OMITTED_FROM_DUMP)
        ],
    }
