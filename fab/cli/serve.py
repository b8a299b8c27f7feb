"""`fab serve`."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Annotated, Any, NoReturn

import typer

from fab.change.name_search import enable_name_cache
from fab.cli.command_registry import root_group
from fab.cli.main import main, report_error
from fab.serve.server import serve_stdio
from supervisor.errors import UsageError

# The commands that meet the conditions of `CommandLine.prepare_query`.
QUERY_COMMANDS = frozenset(
    {
        *(("status", name) for name in ("all-stages", "current-stage", "display-stage", "plan")),
        *(("status", name) for name in ("progress-map", "progress-line", "confidence")),
        *(("status", f"get-{name}") for name in ("issues", "prs", "summary", "base-branch")),
        ("status", "validate-status-file"),
        *(("change", name) for name in ("list", "resolve")),
        ("resolve",),
    }
)
_QUERY_FLAGS = frozenset(
    {"--json", "--id", "--folder", "--dir", "--status", "--or-none"} | {"--archive", "--show-stats"}
)
# Replaces a query's only argument, a change, so that one parse serves every change.
_REF_PLACEHOLDER = "\0"


def serve_requests(
    stdio: Annotated[bool, typer.Option("--stdio", help="Use stdin and stdout. Required.")] = False,
) -> None:
    """Run the commands that a program sends as JSON lines, without a process start for each.

    Example:
      fab serve --stdio
    """
    if not stdio:
        raise UsageError("--stdio is required; run `fab serve --stdio`")
    serve_stdio(_CommandLine())


class _CommandLine:
    def prepare_query(self, args: Sequence[str]) -> Callable[[], int] | None:
        path: tuple[str, ...] = ()
        # This imports any other command too, so that each fork does not import it again.
        for arg in args:
            if arg not in getattr(_build_command(path), "entries", ()):
                break
            path += (arg,)
        _build_command(path)
        rest = args[len(path) :]
        flags = tuple(arg for arg in rest if arg.startswith("-"))
        refs = [arg for arg in rest if not arg.startswith("-")]
        if path not in QUERY_COMMANDS or not _QUERY_FLAGS.issuperset(flags) or len(refs) > 1:
            return None
        if (parsed := _parse_query(path, (*flags, *[_REF_PLACEHOLDER] * len(refs)))) is None:
            return None
        context, params = parsed
        context.params = {k: refs[0] if v == _REF_PLACEHOLDER else v for k, v in params.items()}
        return partial(_invoke_query, context)

    def run_main(self) -> NoReturn:
        main()


@lru_cache(maxsize=256)
def _parse_query(path: tuple[str, ...], args: tuple[str, ...]) -> tuple[Any, dict[str, Any]] | None:
    """Return the context and parameters, or None for a usage error. Parsing is slow, so cached."""
    try:
        context = _build_command(path).make_context(" ".join(("fab", *path)), list(args))
    except typer.TyperException:
        return None
    return context, context.params


@cache
def _build_command(path: tuple[str, ...]) -> Any:
    if not path:
        return root_group.build_typer_group("fab")
    return _build_command(path[:-1]).get_command(None, path[-1])


def _invoke_query(context: Any) -> int:
    try:
        with context, enable_name_cache():
            context.command.invoke(context)
    except Exception as error:
        return report_error(error)
    return 0
