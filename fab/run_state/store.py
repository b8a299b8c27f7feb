"""Reading run states, and the one writer of each.

While the process that a state names as its owner lives, no other writes it or runs the change. A
transition is committed before it is acted on, and acting on it twice is harmless, so a run can be
killed anywhere.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fab.change.resolve import Change
from fab.project import Project
from fab.run_state.model import RunState, Stop, StopCode, StoppedError
from supervisor.errors import BadFileError
from supervisor.storage import files
from supervisor.system import processes

# The transitions are imported on use, which saves each command that only reads 30 ms.
if TYPE_CHECKING:
    from fab.run_state.transitions import Transition

FORMAT = 2


def get_run_state_path(project: Project, key: str) -> Path:
    """Return the file of the change, or of the candidate `ID.N`, that `key` names."""
    return project.run_dir / "changes" / f"{key}.json"


def read_run_state(project: Project, key: str) -> RunState:
    """Return the run state that `key` names, which is empty if no run has taken the change."""
    path = get_run_state_path(project, key)
    try:
        data = json.loads(path.read_bytes())
        if data.pop("format") > FORMAT:
            raise BadFileError(path, "was written by a newer fab; upgrade with `fab update`")
        return RunState.model_validate(data)
    except FileNotFoundError:
        return EMPTY_RUN_STATE
    except ValueError, TypeError, KeyError, AttributeError, RecursionError:
        remedy = "delete it, which resets this change's budgets and loses no work"
        raise BadFileError(path, f"is damaged; {remedy}") from None


def read_own_run_state(change: Change) -> RunState:
    """Return the run state of `change`, or an empty one if another change has reused its id."""
    run_state = read_run_state(change.project, change.id)
    return run_state if run_state.name in ("", change.name) else EMPTY_RUN_STATE


EMPTY_RUN_STATE = RunState.model_construct()


class RunStateStore:
    """The claim on one change, and its run state as last committed.

    Creating one waits for a file lock, and raises StoppedError if a live process has the claim.
    `flags` are those of `fab run` that continue the change in the same way.
    """

    def __init__(
        self, project: Project, key: str, name: str, flags: Sequence[str] | None = None
    ) -> None:
        from fab.run_state.transitions import ChangeClaimed

        self.key = key
        self._path = get_run_state_path(project, key)
        files.create_private_directory(project.run_dir)
        self._path.parent.mkdir(exist_ok=True)
        with files.lock_file(project.run_dir / "changes.lock"):
            self._state = read_run_state(project, key)
            if (owner := self._state.owner_process) and self._state.has_live_owner:
                reason = f"another run (pid {owner.pid}) is driving it"
                raise StoppedError(Stop(code=StopCode.CLAIMED, reason=reason))
            flags = self._state.flags if flags is None else flags
            self.commit_transition(ChangeClaimed(name, processes.get_own_identity(), tuple(flags)))

    @property
    def state(self) -> RunState:
        return self._state

    def commit_transition(self, transition: Transition) -> None:
        """Apply `transition`, and write the result if it differs."""
        from fab.run_state.machine import apply_transition

        state = apply_transition(self._state, transition)
        if state != self._state:
            data = {key: value for key, value in state.model_dump().items() if value}
            files.write_state(self._path, json.dumps({"format": FORMAT} | data) + "\n")
            self._state = state

    def release_claim(self) -> None:
        """Let another process claim the change."""
        from fab.run_state.transitions import ChangeReleased

        self.commit_transition(ChangeReleased())
