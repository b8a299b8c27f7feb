"""Fixed text formats of a status, which users read and skills parse."""

from fab.change.stages import (
    FINISHED_STATES,
    StageProgress,
    StageState,
    get_current_stage,
    get_display_stage,
)
from fab.change.status import Status
from fab.formats import Formats
from fab.stage import STAGES, Stage

_STATE_SYMBOLS = {
    StageState.ACTIVE: " ⏳",
    StageState.READY: " ◷",
    StageState.FAILED: " ✗",
    StageState.SKIPPED: " ⏭",
}
_SKILLS = {Stage.SHIP: "/git-pr", Stage.REVIEW_PR: "/git-pr-review"}


def format_progress_line(progress: StageProgress, formats: Formats) -> str:
    """Format the stages that are not pending, such as `intake → apply ⏳`."""
    reached = (
        s + _STATE_SYMBOLS.get(state, "")
        for s, state in progress.items()
        if state != StageState.PENDING
    )
    return " → ".join(reached) + (" ✓" if _is_complete(progress, formats) else "")


def _is_complete(progress: StageProgress, formats: Formats) -> bool:
    """Return whether every stage is finished, except pending ones that only a person starts."""
    last_position = Stage(formats.last_automatic_stage).position
    return all(
        state in FINISHED_STATES or (state is StageState.PENDING and stage.position > last_position)
        for stage, state in progress.items()
    )


def format_list_row(status: Status) -> str:
    """Format `stage:state:score` for `fab change list`."""
    stage, state = get_display_stage(status.progress)
    return f"{stage}:{state}:{status.confidence.score:.1f}"


def format_impact_cell(status: Status) -> str:
    """Format net lines, as `{implementation}i+{tests}t={total}` if tests were counted."""
    impact = status.true_impact
    if not impact:
        return "—"
    total = (impact.get("excluding") or impact).get("net") or 0
    if not impact.get("tests"):
        return f"{total:+d}"
    tests = impact["tests"].get("net") or 0
    return f"{max(0, total - tests)}i+{tests}t={total}"


def format_status_summary(status: Status, formats: Formats) -> str:
    """Format the stage, the confidence and the next command, in three lines."""
    display_stage, state = get_display_stage(status.progress)
    stage = get_current_stage(status.progress)
    is_finished = stage is Stage.REVIEW_PR and status.progress[stage] in FINISHED_STATES
    last_line = f"Next:        {stage} (via {_SKILLS.get(stage, '/fab-continue')})"
    if Stage(formats.last_automatic_stage) is Stage.REVIEW_PR:
        last_line = "Next:        /fab-archive" if is_finished else last_line
    elif _is_complete(status.progress, formats):
        last_line = "Pipeline complete." if is_finished else "Next:        /git-pr-review"
    score = f"{status.confidence.score:.1f} of 5.0" if any(status.confidence) else "not yet scored"
    return (
        f"Stage:       {display_stage} ({display_stage.position + 1}/{len(STAGES)}) — {state}\n"
        f"Confidence:  {score}\n"
        f"{last_line}"
    )
