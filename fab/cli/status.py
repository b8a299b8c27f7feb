"""`fab status`: the queries. Events and setters load only when one of them is run."""

from collections.abc import Iterable, Mapping

from fab.change import stages
from fab.change.status import Status, read_status
from fab.cli.lazy_group import CommandGroup
from fab.cli.params import ChangeArg, JsonFlag
from fab.cli.resolve import resolve_current_instance
from fab.stage import STAGES
from supervisor.errors import FabError

group = CommandGroup(
    "Read and change the state of a change.\n\n"
    "Example:\n  fab status progress-line a7k2\n  fab status finish a7k2 apply"
)
for _event in stages.StageEvent:
    group.add_subcommand(str(_event), f"fab.cli.status_events:{_event}_stage")
group.add_subcommand("refresh", "fab.cli.status_events:refresh_status")
for _name in (
    "add-issue",
    "add-pr",
    "set-acceptance",
    "set-base-branch",
    "set-change-type",
    "set-confidence",
    "set-confidence-fuzzy",
    "set-summary",
):
    group.add_subcommand(_name, f"fab.cli.status_setters:{_name.replace('-', '_')}")
for _name in ("arc", "horizon", "value"):
    group.add_subcommand(f"set-{_name}", f"fab.cli.status_planning:set_{_name}")


@group.command("all-stages")
def list_stages(as_json: JsonFlag = False) -> None:
    """List the pipeline's stages, in order.

    Example:
      fab status all-stages --json
    """
    _print_result(as_json, STAGES, STAGES)


@group.command("current-stage")
def print_current_stage(change: ChangeArg, as_json: JsonFlag = False) -> None:
    """Print the stage to work on next.

    Example:
      fab status current-stage a7k2
    """
    stage = stages.get_current_stage(_read_change_status(change).progress)
    _print_result(as_json, {"stage": stage}, [stage])


@group.command("display-stage")
def print_display_stage(change: ChangeArg, as_json: JsonFlag = False) -> None:
    """Print a change's position in the pipeline, as stage:state.

    Example:
      fab status display-stage a7k2
    """
    stage, state = stages.get_display_stage(_read_change_status(change).progress)
    _print_result(as_json, {"stage": stage, "state": state}, [f"{stage}:{state}"])


@group.command("progress-map")
def print_progress_map(change: ChangeArg, as_json: JsonFlag = False) -> None:
    """Print every stage as stage:state.

    Example:
      fab status progress-map a7k2 --json
    """
    progress = _read_change_status(change).progress.items()
    rows = [{"stage": stage, "state": state} for stage, state in progress]
    _print_result(as_json, rows, (f"{stage}:{state}" for stage, state in progress))


@group.command("progress-line")
def print_progress_line(change: ChangeArg) -> None:
    """Draw the stages that a change has reached, on one line.

    Example:
      fab status progress-line a7k2
    """
    from fab.change import summaries
    from fab.formats import get_formats

    target = resolve_current_instance(change)
    progress = read_status(target).progress
    if line := summaries.format_progress_line(progress, get_formats(target.project)):
        print(line)


@group.command("plan")
def print_plan_counts(change: ChangeArg, as_json: JsonFlag = False) -> None:
    """Print the plan's counts. Acceptance items are recounted from plan.md.

    Example:
      fab status plan a7k2
    """
    from fab.change.plan import read_plan

    target = resolve_current_instance(change)
    counts = read_status(target).plan._asdict()
    if plan := read_plan(target):
        counts |= {
            key: count for key, count in plan.get_counts().items() if key.startswith("acceptance")
        }
    _print_result(as_json, counts, _format_pairs(counts))


@group.command("confidence")
def print_confidence(change: ChangeArg, as_json: JsonFlag = False) -> None:
    """Print the saved score, and how many decisions have each grade.

    Example:
      fab status confidence a7k2 --json
    """
    confidence = _read_change_status(change).confidence
    _print_result(
        as_json,
        confidence._asdict(),
        _format_pairs(confidence._asdict() | {"score": f"{confidence.score:.1f}"}),
    )


@group.command("get-issues")
def get_issues(change: ChangeArg, as_json: JsonFlag = False) -> None:
    """List the ids of a change's issues.

    Example:
      fab status get-issues a7k2
    """
    issues = _read_change_status(change).issues
    _print_result(as_json, issues, issues)


@group.command("get-prs")
def get_prs(change: ChangeArg, as_json: JsonFlag = False) -> None:
    """List the URLs of a change's pull requests.

    Example:
      fab status get-prs a7k2
    """
    prs = _read_change_status(change).prs
    _print_result(as_json, prs, prs)


@group.command("get-summary")
def get_summary(change: ChangeArg, as_json: JsonFlag = False) -> None:
    """Print a change's summary, or an empty line.

    Example:
      fab status get-summary a7k2
    """
    summary = _read_change_status(change).summary
    _print_result(as_json, {"summary": summary}, [summary])


@group.command("get-base-branch")
def get_base_branch(change: ChangeArg, as_json: JsonFlag = False) -> None:
    """Print a change's recorded base branch, or an empty line.

    Example:
      fab status get-base-branch a7k2
    """
    branch = _read_change_status(change).base_branch
    _print_result(as_json, {"base_branch": branch}, [branch])


@group.command("validate-status-file")
def validate_status_file(change: ChangeArg) -> None:
    """Check a change's status file. Prints nothing if it is valid.

    Example:
      fab status validate-status-file a7k2
    """
    if violations := stages.find_progress_violations(_read_change_status(change).progress):
        raise FabError("; ".join(violations))


@group.command("set-checklist", hidden=True, allow_extra_args=True, ignore_unknown_options=True)
def set_checklist() -> None:
    """Replaced by set-acceptance.

    Example:
      fab status set-acceptance a7k2 acceptance_count 12
    """
    raise FabError(
        '"set-checklist" is now "set-acceptance" — run fab status set-acceptance instead.'
    )


def _read_change_status(ref: str) -> Status:
    return read_status(resolve_current_instance(ref))


def _format_pairs(fields: Mapping[str, object]) -> list[str]:
    return [f"{key}:{str(value).lower()}" for key, value in fields.items()]


def _print_result(as_json: bool, value: object, lines: Iterable[str]) -> None:
    if as_json:
        from fab.change.json_encoding import encode_json

        print(encode_json(value, indent=2))
        return
    from supervisor.text import strip_control_characters

    for line in lines:
        print(line if line.isprintable() else strip_control_characters(line))
