"""The tools that add and steer changes. Each docstring is the description that the model gets.

None may approve a landing or a guarded command, tick a `### Human` item, or skip the intake gate.
"""

import json
import subprocess
import sys
from typing import Annotated

from pydantic import Field

from fab.change.resolve import Change, resolve_change, resolve_exactly
from fab.intake import add
from fab.mcp_server import models
from fab.mcp_server.models import ChangeRef
from fab.mcp_server.queries import get_cursor
from fab.pipeline import steering
from fab.project import require_project
from fab.run_state.questions import record_answer
from fab.stage import Stage
from supervisor.errors import FabError


def add_change(
    text: Annotated[str, Field(description="What to build. The first line is the title.")],
) -> models.AddedChange:
    """Add a change. A run writes its intake. Repeating a request returns the same change."""
    added = add.add_change(require_project(), text)
    return models.AddedChange(
        change=added.change.id,
        name=added.change.name,
        created=added.is_new,
        is_archived=bool(added.change.archive_directory),
    )


def start_run(
    changes: Annotated[
        list[str] | None, Field(min_length=1, description="Ids or names. Default: every change.")
    ] = None,
    until: Annotated[Stage, Field(description="The last stage to run.")] = Stage.HYDRATE,
    land: Annotated[bool, Field(description="Merge each into the default branch.")] = False,
    jobs: Annotated[int | None, Field(ge=1, description="Changes at once.")] = None,
    budget_usd: Annotated[
        float | None, Field(ge=0, description="Start nothing new past this cost.")
    ] = None,
) -> models.StartedRun:
    """Start running changes in the background, each in its own worktree. It outlives this session.

    Naming a stopped change retries it. Follow the run with `wait_for_news`.
    """
    project = require_project().checkout
    # Only resolved names follow `--`, so that no argument is read as an option such as --force.
    names = [resolve_change(project, ref).name for ref in changes or ()]
    options = {"until": until, "jobs": jobs, "budget": budget_usd}
    args = [f"--{name}={value}" for name, value in options.items() if value is not None]
    args += ["--land"] * land + (["--", *names] if names else ["--all"])
    cursor = get_cursor(project)
    # A new process checks the prerequisites, since their results are cached for a process's life.
    process = subprocess.run(
        [sys.executable, "-I", "-m", "fab", "run", "--detach", "--json", *args],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if process.returncode:
        raise FabError(process.stderr.strip().removeprefix("ERROR: "))
    detached = json.loads(process.stdout.splitlines()[-1])
    return models.StartedRun(
        pid=detached["pid"], log_path=detached["log"], warnings=process.stderr, cursor=cursor
    )


def answer_question(change: ChangeRef, answer: str) -> models.Acknowledgement:
    """Answer the question that a change has stopped at. Ask the user unless you know the answer."""
    target = resolve_change(require_project().checkout, change)
    record_answer(target, answer)
    return _acknowledge_request(target)


def revise_change(change: ChangeRef, comment: str) -> models.Acknowledgement:
    """Send a change back to apply with a correction. It is then verified and reviewed again."""
    target = resolve_change(require_project().checkout, change)
    steering.revise_change(target, comment)
    return _acknowledge_request(target)


def cancel_change(
    change: Annotated[str, Field(description="A change's whole id or directory name.")],
) -> models.Acknowledgement:
    """Terminate a change's workers. Its work is kept, and naming it in `start_run` continues it."""
    target = resolve_exactly(require_project().checkout, change)
    steering.cancel_change(target)
    return models.Acknowledgement(change=target.id, needs_run=True)


def _acknowledge_request(change: Change) -> models.Acknowledgement:
    return models.Acknowledgement(change=change.id, needs_run=not steering.has_live_run(change))
