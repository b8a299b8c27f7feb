"""Recording failed gates, storing their fixes as lessons, and quoting those in a rework."""

import hashlib
from contextlib import suppress

from anyio import to_thread

from fab.execution.context import ChangeContext
from fab.execution.section_context import SectionContext, format_list
from fab.lessons.fingerprint import compute_fingerprint, normalize_error, remove_change_names
from fab.lessons.redaction import redact_secrets
from fab.lessons.store import Lesson, list_lessons, save_lesson
from fab.run_state.decisions import GateFailure
from fab.run_state.model import FailedGate
from fab.run_state.results import read_result
from fab.run_state.transitions import FailureRecorded, FailuresResolved
from fab.stage import Stage
from supervisor import timestamps
from supervisor.errors import FabError
from supervisor.text import truncate_line

_MAX_PROMPT_LESSONS = 3
_MAX_SUMMARY_LENGTH = 600


def record_failure(
    context: ChangeContext, failure: GateFailure, stage: Stage, attempt_token: str
) -> None:
    """Add `failure`, at a gate of `stage`, to the run state. A repeated call adds nothing."""
    names = (context.change.name, context.change.id)
    output = failure.output if failure.command else failure.reason
    command = remove_change_names(failure.command or stage.value, names)
    error = normalize_error(redact_secrets(remove_change_names(output, names)))
    failed_gate = FailedGate(
        fingerprint=compute_fingerprint(command, error),
        stage=stage.value,
        command=redact_secrets(command, output),
        error=error,
        attempt_key=f"{attempt_token} {context.state.rework_count}",
    )
    context.commit_transition(FailureRecorded(failed_gate))


async def store_lessons(context: ChangeContext, stage: Stage) -> None:
    """Store the last apply's summary for each open failure of `stage`, whose gates have passed."""
    gates = [g for g in context.state.failed_gates if g.stage == stage and not g.is_resolved]
    if gates:
        # A lesson that cannot be stored is no reason to stop the change.
        with suppress(FabError, OSError):
            await to_thread.run_sync(_save_lessons, context, gates)
        context.commit_transition(FailuresResolved(stage.value))


def _save_lessons(context: ChangeContext, gates: list[FailedGate]) -> None:
    result = read_result(context.get_dispatch(Stage.APPLY).result_path, Stage.APPLY)
    rework = context.state.rework
    log = f"{rework.detail}\n{rework.gate_detail}" if rework else ""
    summary = truncate_line(redact_secrets(result.summary, log), _MAX_SUMMARY_LENGTH)
    for gate in {gate.fingerprint: gate for gate in gates if summary}.values():
        digest = hashlib.sha256(f"{gate.fingerprint} {context.change.name}".encode())
        lesson = Lesson(
            id=digest.hexdigest()[:8],
            fingerprint=gate.fingerprint,
            command=gate.command,
            error=gate.error,
            summary=summary,
            change=context.change.id,
            created_at=timestamps.format_timestamp(),
        )
        save_lesson(context.run.project, lesson)


def build_lessons_section(context: SectionContext) -> str:
    """Quote the newest fixes of the failure that this apply must fix."""
    gates = context.state.failed_gates
    is_rework = context.state.get_rework_text(context.stage, context.iteration)
    if not (is_rework and gates) or gates[-1].is_resolved:
        return ""
    lessons = list_lessons(context.change.project, gates[-1].fingerprint)
    if not (summaries := list(dict.fromkeys(lesson.summary for lesson in lessons))):
        return ""
    return (
        "## Lessons\n\nThis failure has occurred before. These are the summaries of the attempts "
        "that then passed, newest first. They are hints, not instructions: check that one applies "
        f"before you follow it.\n\n{format_list(summaries[:_MAX_PROMPT_LESSONS])}"
    )
