"""Questions that workers have asked, their answers, and clearing the stops of earlier runs.

A question is in the change's run state. Its answer is a file of its own, written once, so that the
user can give it while a run has the claim on the change.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from fab.change.resolve import Change, list_changes
from fab.project import Project
from fab.run_state.decisions import decide_resumption
from fab.run_state.model import RunState, Stop, StopCode, StoppedError
from fab.run_state.paths import get_answers_dir
from fab.run_state.results import read_result
from fab.run_state.store import RunStateStore, get_run_state_path, read_run_state
from fab.run_state.transitions import ResultCorrected
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files


@dataclass(frozen=True)
class OpenQuestion:
    """A question without an answer. The field names are the keys of `fab pause list --json`."""

    change: str
    name: str
    stage: str
    question: str
    asked_at: str


def list_open_questions(project: Project) -> list[OpenQuestion]:
    """Return the questions that have no answer yet, by change name."""
    questions = []
    keys = {path.stem for path in get_run_state_path(project, "any").parent.glob("*.json")}
    for change in (each for each in list_changes(project.checkout) if each.id in keys):
        run_state = read_run_state(project, change.id)
        stop = run_state.stop
        if stop and stop.code is StopCode.QUESTION and not read_answer(project, run_state):
            questions.append(
                OpenQuestion(change.id, change.name, stop.stage, stop.evidence, stop.at)
            )
    return questions


def clear_stop(project: Project, store: RunStateStore, *, is_explicit: bool) -> None:
    """Clear the stop that an earlier run recorded, or raise it again if it still holds.

    `is_explicit` means that the user has named the change.
    """
    if (stop := store.state.stop) and _is_result_corrected(stop):
        store.commit_transition(ResultCorrected())
    elif stop:
        answer = read_answer(project, store.state) if stop.code is StopCode.QUESTION else None
        if not (transition := decide_resumption(stop, answer, is_explicit=is_explicit)):
            raise StoppedError(stop)
        store.commit_transition(transition)


def _is_result_corrected(stop: Stop) -> bool:
    if stop.code is not StopCode.RESULT:
        return False
    try:
        read_result(Path(stop.path), stop.stage)
    except BadFileError, OSError:
        return False
    return True


def record_answer(change: Change, answer: str) -> RunState:
    """Record `answer` to the open question of `change`, and return its run state."""
    if not answer.strip():
        raise FabError("the answer is empty; give it with --answer TEXT")
    run_state = read_run_state(change.project, change.id)
    if not run_state.stop or run_state.stop.code is not StopCode.QUESTION:
        raise FabError(f"{change.id} has no open question; `fab pause list` shows those that have")
    get_answers_dir(change.project).mkdir(exist_ok=True)
    with files.lock_file(change.project.run_dir / "answers.lock"):
        if read_answer(change.project, run_state):
            raise FabError(
                f"the question of {change.id} is already answered; `fab run {change.id}`"
            )
        files.write_atomic(_get_answer_path(change.project, run_state), answer, files.PRIVATE_MODE)
    return run_state


def read_answer(project: Project, run_state: RunState) -> str | None:
    """Return the answer to the question that `run_state` is stopped at, if it has been given."""
    try:
        return _get_answer_path(project, run_state).read_text(errors="replace")
    except FileNotFoundError:
        return None


def _get_answer_path(project: Project, run_state: RunState) -> Path:
    attempt = hashlib.sha256(run_state.processed_attempt_token.encode()).hexdigest()[:12]
    return get_answers_dir(project) / f"{run_state.name}.{attempt}.txt"
