"""Polling for `--watch`. Each poller only creates changes, which `ChangeWatcher` then notices."""

from collections.abc import Callable
from functools import partial

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from fab.execution.context import RunContext
from fab.intake.add import add_changes
from fab.intake.drafts import import_draft, list_drafts
from fab.intake.github import list_issue_requests
from fab.project import Project
from supervisor.errors import FabError, describe_error
from supervisor.text import truncate_line

_DRAFT_INTERVAL_S = 5


def start_pollers(run: RunContext, tasks: TaskGroup) -> None:
    """Poll for drafts of `fab batch new`, and for issues with the run's labels, in `tasks`."""
    poll_drafts = partial(import_drafts, run.project)
    tasks.start_soon(_poll_source, run, "import drafts", poll_drafts, _DRAFT_INTERVAL_S)
    if labels := run.options.labels:
        interval_s = max(1, run.config.get("run.label_interval"))
        poll_issues = partial(_add_issues, run.project, labels)
        tasks.start_soon(_poll_source, run, "read GitHub's issues", poll_issues, interval_s)


def import_drafts(project: Project) -> list[str]:
    """Import the drafts of `fab batch new`, and return a message for each. Blocks."""
    drafts = list_drafts(project) if project == project.checkout else []
    for draft in drafts:
        import_draft(project, draft)
    return [f"copied {draft.name} from {draft.project.root} to the checkout" for draft in drafts]


def _add_issues(project: Project, labels: tuple[str, ...]) -> list[str]:
    results = add_changes(project, list_issue_requests(project, labels))
    return [
        f"added {each.change.id} for {each.source}: {each.title}" for each in results if each.is_new
    ]


async def _poll_source(
    run: RunContext, action: str, poll: Callable[[], list[str]], interval_s: float
) -> None:
    """Call `poll` every `interval_s` until cancelled. Consecutive failures are reported once."""
    is_failing = False
    while True:
        try:
            messages = await to_thread.run_sync(poll, abandon_on_cancel=True)
        except (FabError, OSError) as error:
            if not is_failing:
                cause = truncate_line(describe_error(error), 300)
                message = f"cannot {action}, retrying every {interval_s:g} s: {cause}"
                run.event_log.emit_event("warning", message)
            is_failing = True
        else:
            is_failing = False
            for message in messages:
                run.event_log.emit_event("notice", message)
        await anyio.sleep(interval_s)
