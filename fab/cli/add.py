"""`fab add`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from fab.change.arcs import record_members, require_open_arc
from fab.change.markdown import MAX_BYTES
from fab.change.planning import Horizon, build_initial_fields
from fab.change.size import Size
from fab.cli.output import print_warning
from fab.cli.params import JsonFlag
from fab.intake.add import AddedChange, add_changes
from fab.intake.backlog import list_backlog_requests, resolve_requests
from fab.intake.lists import parse_list
from fab.project import Project, require_project
from supervisor.errors import FabError, UsageError
from supervisor.storage import files


def add_requests(
    sentences: Annotated[
        list[str] | None,
        typer.Argument(help="One quoted sentence, or backlog id, for each change."),
    ] = None,
    list_paths: Annotated[
        list[str] | None,
        typer.Option("--from", metavar="FILE", help="A list with one item each; - reads stdin."),
    ] = None,
    backlog: Annotated[
        bool, typer.Option("--backlog", help="Every open entry of fab/backlog.md.")
    ] = False,
    github: Annotated[
        bool, typer.Option("--github", help="The open GitHub issues of origin.")
    ] = False,
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="NAME", help="Only issues with this label. Repeatable."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(help="patch, standard or deep. Default: intake proposes one.")
    ] = None,
    horizon: Annotated[
        str | None, typer.Option(help="now, next or later. `fab run --all` skips later.")
    ] = None,
    value: Annotated[
        str | None, typer.Option(metavar="N", help="What each is worth, on your own scale.")
    ] = None,
    arc: Annotated[str | None, typer.Option(metavar="NAME", help="Put each in this arc.")] = None,
    change_type: Annotated[
        str | None, typer.Option("--type", help="Such as fix, or spike for a report and no code.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add a change for each sentence, list item, backlog entry or GitHub issue.

    It starts no agent: `fab run` writes each intake. A request that already has a change, even an
    archived one, is not added again.

    Example:
      fab add "Export as CSV" "Fix the typo in the footer"
      fab add --from todo.md
      fab add --github --label ready
    """
    if labels and not (github and all(map(str.strip, labels))):
        raise UsageError("--label needs --github and a name, as in `--github --label ready`")
    if not (sentences or list_paths or backlog or github):
        raise UsageError("give a sentence, --from FILE, --backlog or --github")
    if size is not None and size.lower() not in Size:
        raise UsageError(f"--size: unknown size {size!r} (valid: {', '.join(Size)})")
    project, texts = require_project().checkout, list(sentences or ())
    is_unquoted = len(texts) > 1 and all(len(text.split()) == 1 for text in texts)
    if is_unquoted and not all(each.backlog_id for each in resolve_requests(project, texts)):
        raise UsageError(f'each argument is one change; quote it: fab add "{" ".join(texts)}"')
    arc_name = "" if arc is None else require_open_arc(project, arc).name
    fields = build_initial_fields(horizon, value, arc_name, change_type)
    for path in list_paths or ():
        texts += _read_list(path)
    requests = resolve_requests(project, texts)
    if backlog:
        requests += list_backlog_requests(project)
    if github:
        from fab.intake.github import list_issue_requests

        requests += list_issue_requests(project, labels or ())
    results = add_changes(project, requests, size, fields)
    if arc_name:
        record_members(project, arc_name, [each.change.id for each in results if each.is_new])
    if fields and not all(each.is_new for each in results):
        print_warning("a change that exists keeps its fields; see `fab status --help` to set them")
    for result in (each for each in results if each.is_new and each.is_redacted):
        request_path = result.change.request_path
        print_warning(
            f"a likely secret was replaced with REDACTED in {request_path}, which is committed"
        )
    if as_json:
        print(json.dumps([result.to_dict() for result in results], indent=2))
        return
    for result in results:
        state = "archived" if result.change.archive_directory else "exists"
        print(f"{'added' if result.is_new else state:<8}  {result.change.id}  {result.title}")
    if fields.get("horizon") != Horizon.LATER:
        print(_format_next_step(project, results))


def _read_list(path: str) -> list[str]:
    source = "standard input" if path == "-" else path
    if path == "-":
        if len(data := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise FabError(f"{source} is over the limit of {MAX_BYTES >> 20} MiB; split the list")
        try:
            text = files.normalize_text(data.decode())
        except UnicodeDecodeError:
            raise FabError(f"{source} is not UTF-8 text; convert it to UTF-8") from None
    else:
        text = files.read_text(Path(path), MAX_BYTES)
    parsed = parse_list(text, source)
    for line in parsed.ignored_lines:
        print_warning(f"{source}:{line.number} precedes the list, so it was not added")
    return parsed.items


def _format_next_step(project: Project, results: Sequence[AddedChange]) -> str:
    if not (new_count := sum(result.is_new for result in results)):
        return "Nothing new to add." if results else "Nothing to add: no open item was found."
    if project.run_dir.exists():
        from fab.run_state.run_registry import list_live_runs

        if any(run.is_watching for run in list_live_runs(project)):
            return f"The live run takes {'it' if new_count == 1 else 'them'} up; see `fab top`."
    return "Next: fab run --all --land"
