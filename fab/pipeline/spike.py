"""The route of a spike: apply writes a report, the user answers go or no-go, and no code lands."""

import re
from collections.abc import Iterable

from anyio import to_thread

from fab.change.instance_lookup import get_current_instance
from fab.change.planning import write_fields
from fab.change.resolve import Change
from fab.change.stages import StageEvent
from fab.change.status import Status, read_status
from fab.execution.attempt_evaluation import record_stop
from fab.execution.context import ChangeContext
from fab.pipeline.stage_transitions import fire_stage_event
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.run_state.results import read_result
from fab.stage import Stage
from fab.worktrees import objects
from fab.worktrees.managed import Worktree
from supervisor.record import AttemptRecord
from supervisor.text import truncate_line

_QUESTION = "Go or no-go?"
# The word is the whole answer or precedes punctuation, so `go deeper on cost` is no decision.
_ANSWER_PATTERN = re.compile(r"\s*(?:(go|yes)|no[-_ ]?go|no)\s*(?:$|[.,:;!\n]|[-–—]\s)", re.I)


def parse_decision(answer: str) -> str:
    """Return `go` or `no-go`, or an empty string if `answer` is neither."""
    match = _ANSWER_PATTERN.match(answer)
    return "" if not match else "go" if match[1] else "no-go"


def ask_for_decision(context: ChangeContext, record: AttemptRecord) -> StoppedError:
    """Stop the spike whose report the attempt `record` has written."""
    path = context.change.report_path
    summary = read_result(context.get_dispatch(Stage.APPLY).result_path, Stage.APPLY).summary
    evidence = (
        f"{_QUESTION} {summary.strip()}\nThe report is {path}\n"
        "Answer `go` or `no-go`. Any other answer goes to the worker, to extend the report."
    )
    reason = truncate_line(f"the spike has its report. {_QUESTION} {summary}", 300)
    stop = Stop(
        code=StopCode.QUESTION, reason=reason, stage=Stage.APPLY, evidence=evidence, path=str(path)
    )
    return record_stop(context, record, stop)


def find_decision(context: ChangeContext, status: Status) -> str:
    """Return the user's decision on the report of the current apply, or an empty string."""
    question, answer = context.state.answers[-1] if context.state.answers else ("", "")
    record = context.get_dispatch(Stage.APPLY).load_record()
    is_current = record and record.metadata.iteration == status.get_iteration_count(Stage.APPLY)
    return parse_decision(answer) if is_current and question.startswith(_QUESTION) else ""


def is_concluded(context: ChangeContext, stage: Stage, status: Status) -> bool:
    """Return True if the spike needs no worker for `stage`."""
    if stage is Stage.APPLY:
        return bool(find_decision(context, status))
    return stage is not Stage.INTAKE


async def conclude_stage(context: ChangeContext, stage: Stage, status: Status) -> None:
    """Finish apply with the user's decision, or skip a later `stage`."""
    if stage is Stage.APPLY:
        decision = find_decision(context, status)
        await to_thread.run_sync(write_fields, context.change, {"decision": decision})
        context.emit_event("notice", f"the spike's decision is {decision}")
    event = StageEvent.FINISH if stage is Stage.APPLY else StageEvent.SKIP
    await fire_stage_event(context, event, stage)


def require_no_code(tree: Worktree) -> None:
    """Raise StoppedError if a spike's `tree` has edits that would land with no review. Blocks."""
    changed = objects.list_changed_paths(tree.repository, tree.branch.base, tree.capture())
    if paths := [path for path in changed if not path.startswith(tree.change_directory)]:
        reason = (
            f"a spike lands no code, but its worktree has edits "
            f"({truncate_line(', '.join(paths), 120)}); move them to another change"
        )
        raise StoppedError(
            Stop(
                code=StopCode.TAMPERED,
                reason=reason,
                evidence="\n".join(paths),
                path=str(tree.project.root),
            )
        )


def require_go_decisions(change: Change, dependencies: Iterable[Change]) -> None:
    """Raise StoppedError if one of the `dependencies` of `change` was decided as no-go."""
    for each in dependencies:
        instance = get_current_instance(each)
        if (
            instance.status_path.exists()
            and read_status(instance).fields.get("decision") == "no-go"
        ):
            reason = (
                f"it depends on the spike {each.id}, whose decision is no-go; archive it, or run "
                f"`fab change depend {change.id} --remove {each.id}`"
            )
            raise StoppedError(Stop(code=StopCode.DEPENDENCY, reason=reason))
