"""Finding changes that are stale, far behind the target, or waiting for an answer."""

import shlex
from collections.abc import Iterator
from functools import cache

from fab.audit.findings import Finding, FindingKind
from fab.audit.inventory import AuditedChange, Inventory
from fab.change.stages import FINISHED_STATES
from fab.guard.approvals import list_pending_requests
from fab.run_state.model import StopCode
from fab.run_state.questions import read_answer
from fab.stage import Stage
from supervisor.text import truncate_line


def find_delayed_changes(inventory: Inventory) -> Iterator[Finding]:
    """Yield the unlanded changes that are stale or far behind, except those of a live run."""

    @cache
    def count_commits_behind(commit: str, target: str) -> int:
        return int(inventory.git("rev-list", "--count", f"{commit}..{target}", "--"))

    for audited in inventory.changes:
        change = audited.change
        is_postponed, is_hydrated, last_updated, base_branch = audited.get_derived_value(
            _get_progress_fields
        )
        if is_postponed or inventory.has_landed(audited) or audited.run_state.has_live_owner:
            continue
        # The checkout's status is finished only once the work is there.
        if is_hydrated and change.project == inventory.project:
            continue
        if inventory.is_expired(last_updated):
            message = f"it has made no progress since {last_updated[:10]}"
            remedy = f"`fab run {change.id} --land`, or drop it: `fab change archive {change.id}`"
            yield Finding(FindingKind.STALE, change.id, message, remedy)
        if tip := inventory.branches.get(change.name):
            is_single_commit = (
                tip.parent in inventory.target_commits
                and tip.commit not in inventory.target_commits
            )
            has_own_base = base_branch in inventory.branches
            target = f"refs/heads/{base_branch}" if has_own_base else inventory.target
            start = tip.parent if is_single_commit else tip.commit
            commit_count = count_commits_behind(start, target)
            if commit_count >= inventory.limits.commits_behind:
                target = target.removeprefix("refs/heads/")
                message = f"its branch is {commit_count} commits behind {target}"
                remedy = f"`fab run {change.id} --land` rebases and verifies it"
                yield Finding(FindingKind.FAR_BEHIND, change.id, message, remedy)


def _get_progress_fields(audited: AuditedChange) -> tuple[bool, bool, str, str]:
    status = audited.status
    is_postponed = status.fields.get("horizon") == "later"
    is_hydrated = status.progress[Stage.HYDRATE] in FINISHED_STATES
    return is_postponed, is_hydrated, status.last_updated, status.base_branch


def find_unanswered_questions(inventory: Inventory) -> Iterator[Finding]:
    """Yield the workers' questions, and the guard's requests, that await the user."""
    for audited in inventory.changes:
        change, run_state = audited.change, audited.run_state
        stop = run_state.stop
        if stop and stop.code is StopCode.QUESTION and not read_answer(change.project, run_state):
            message = f"{stop.stage} asked at {stop.at}: {truncate_line(stop.evidence, 200)}"
            remedy = f"`fab pause resolve {change.id} --answer TEXT`"
            yield Finding(FindingKind.UNANSWERED_QUESTION, change.id, message, remedy)
    for request in list_pending_requests(inventory.project):
        message = f"the guard holds a command: {truncate_line(request.escaped_command, 200)}"
        request_id = shlex.quote(request.id)
        remedy = f"`fab guard approve {request_id}` or `fab guard deny {request_id}`"
        yield Finding(FindingKind.UNANSWERED_QUESTION, request.change, message, remedy)
