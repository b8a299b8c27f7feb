"""The queue of commands that await approval, and the log of every decision.

The log is the only state: a request's state is that of its last entry. Each decision is one append
under a lock, so it takes effect if and only if it is logged.

In a sandbox the log is read-only. A worker's entries then go to a log of its change, from which an
approval is never read. Each has the line count of the main log, which orders the two.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from pathlib import Path

from fab.project import Project, find_main_worktree
from supervisor import timestamps
from supervisor.errors import FabError
from supervisor.sandbox.policy import SANDBOX_VARIABLE
from supervisor.storage import files

APPROVAL_TTL_S = 300
REQUEST_TTL_S = 7 * 86400
_REQUESTS_DIRECTORY = "guard-requests"
WORKER_VARIABLES = ("FAB_WORKER_CHANGE", "FAB_WORKER_STAGE", "FAB_ATTEMPT")


class GuardDecision(StrEnum):
    """The state that a log entry gives its request."""

    PENDING = "held"
    APPROVED = "approved"
    USED = "used"
    EXPIRED = "expired"
    DENIED = "denied"
    REFUSED = "refused"
    """Blocked without a request, because the call cannot be approved."""


@dataclass(frozen=True)
class ApprovalRequest:
    """A log entry. `change` and `stage` are empty unless a worker made the request."""

    id: str
    ts: str
    decision: GuardDecision
    command: str
    reason: str
    cwd: str
    change: str
    stage: str

    @property
    def escaped_command(self) -> str:
        """The command with control characters escaped, so that a terminal displays all of it."""
        return "".join(
            char if char.isprintable() or char == "\n" else ascii(char)[1:-1]
            for char in self.command
        )


def is_worker() -> bool:
    """Return True if this process runs under a dispatched worker."""
    return any(os.environ.get(name) for name in WORKER_VARIABLES)


def get_main_checkout(project: Project) -> Project:
    """Return the checkout whose Claude Code settings and queue apply to every worktree."""
    main = Project(find_main_worktree(project.checkout.root))
    return main if main.fab_dir.is_dir() else project.checkout


def get_log_path(project: Project) -> Path:
    """Return the path of the decision log."""
    return get_main_checkout(project).run_dir / "guard.jsonl"


def get_request_directory(project: Project, change_id: str) -> Path:
    """Return the directory of the log that the sandboxed workers of `change_id` write."""
    return get_log_path(project).with_name(_REQUESTS_DIRECTORY) / change_id


def read_decision_log(project: Project) -> Iterator[ApprovalRequest]:
    """Yield every decision, newest first."""
    return _read_entries(get_log_path(project))


def list_pending_requests(project: Project) -> list[ApprovalRequest]:
    """Return the requests that await the user's decision, oldest first."""
    return [
        entry for entry in list_open_requests(project) if entry.decision is GuardDecision.PENDING
    ]


def list_open_requests(project: Project) -> list[ApprovalRequest]:
    """Return the pending requests and those with an unexpired, unused approval."""
    return [
        entry
        for entry in _list_unresolved_requests(get_log_path(project))
        if not _is_expired(entry)
    ]


def submit_request(project: Project, command: str, reason: str, cwd: str) -> ApprovalRequest:
    """Consume the approval for this exact `command`, `cwd` and change, or else queue a request."""
    request = _create_request(GuardDecision.PENDING, command, reason, cwd)
    with _lock_log(project) as path:
        for entry in _list_unresolved_requests(path):
            is_same = (entry.command, entry.cwd, entry.change) == (command, cwd, request.change)
            if is_same and entry.decision is GuardDecision.APPROVED:
                if not _is_expired(entry):
                    return _append_decision(path, request, GuardDecision.USED)
                _append_decision(path, entry, GuardDecision.EXPIRED)
        return _append_decision(path, request, GuardDecision.PENDING)


def record_refusal(project: Project, command: str, reason: str, cwd: str) -> None:
    """Log that `command` was blocked and cannot be approved."""
    with _lock_log(project) as path:
        _append_decision(
            path,
            _create_request(GuardDecision.REFUSED, command, reason, cwd),
            GuardDecision.REFUSED,
        )


def approve_request(project: Project, request_id: str, reason: str = "") -> ApprovalRequest:
    """Allow a request's command once within `APPROVAL_TTL_S`. The caller must display it first."""
    from fab.change.bypasses import BypassKind, record_bypass

    request = _record_user_decision(project, request_id, GuardDecision.APPROVED)
    # A history is committed, and a command may contain a credential, so only its id is recorded.
    detail = f"the guard's request {request.id} was approved"
    record_bypass(project.checkout, request.change, BypassKind.GUARD_APPROVAL, detail, reason)
    return request


def deny_request(project: Project, request_id: str) -> ApprovalRequest:
    """Remove a request from the queue, or withdraw its approval."""
    return _record_user_decision(project, request_id, GuardDecision.DENIED)


def find_request(project: Project, request_id: str) -> ApprovalRequest:
    """Return the open request `request_id`. Raise FabError if there is none."""
    for request in list_open_requests(project):
        if request.id == request_id.lower():
            return request
    raise FabError(f'no open request has the id "{request_id}"; see `fab guard status`')


def require_user(project: Project, action: str) -> None:
    """Log a refusal and raise FabError if a worker runs the guard subcommand `action`."""
    if is_worker():
        reason = "a worker cannot do this; the user must run it in their own terminal"
        record_refusal(project, f"fab guard {action}", reason, os.getcwd())
        raise FabError(f"fab guard {action}: {reason}")


def _record_user_decision(
    project: Project, request_id: str, decision: GuardDecision
) -> ApprovalRequest:
    require_user(project, "approve" if decision is GuardDecision.APPROVED else "deny")
    with _lock_log(project) as path:
        return _append_decision(path, find_request(project, request_id), decision)


def _create_request(
    decision: GuardDecision, command: str, reason: str, cwd: str
) -> ApprovalRequest:
    from hashlib import sha256

    change, stage = (os.environ.get(name, "") for name in WORKER_VARIABLES[:2])
    # The id is a hash of the request, so an id that the user has reviewed cannot change meaning.
    request_id = sha256(json.dumps([command, cwd, change]).encode()).hexdigest()[:8]
    return ApprovalRequest(request_id, "", decision, command, reason, cwd, change, stage)


def _is_expired(request: ApprovalRequest) -> bool:
    age_s = time.time() - timestamps.parse_timestamp(request.ts)
    return request.decision is GuardDecision.APPROVED and not 0 <= age_s <= APPROVAL_TTL_S


def _list_unresolved_requests(path: Path) -> list[ApprovalRequest]:
    latest: dict[str, ApprovalRequest] = {}
    cutoff = timestamps.format_timestamp(time.time() - REQUEST_TTL_S)
    for entry in _read_entries(path):
        if entry.ts < cutoff:
            break
        latest.setdefault(entry.id, entry)
    open_decisions = (GuardDecision.PENDING, GuardDecision.APPROVED)
    return [entry for entry in reversed(latest.values()) if entry.decision in open_decisions]


def _read_entries(path: Path) -> Iterator[ApprovalRequest]:
    """Yield the entries, newest first. A line truncated by a crash never took effect."""
    rows = [(index + 0.5, line) for index, line in enumerate(_read_lines(path))]
    for worker_log in path.parent.glob(f"{_REQUESTS_DIRECTORY}/*/{path.name}"):
        for line in _read_lines(worker_log):
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                document = json.loads(line)
                if document["decision"] != GuardDecision.APPROVED:
                    rows.append((int(document.pop("after")), json.dumps(document).encode()))
    rows.sort(key=lambda row: row[0])
    for _, line in reversed(rows):
        try:
            fields = {name: str(value) for name, value in json.loads(line).items()}
            timestamps.parse_timestamp(fields["ts"])
            yield ApprovalRequest(decision=GuardDecision(fields.pop("decision")), **fields)
        except ValueError, TypeError, KeyError, AttributeError:
            continue


def _read_lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines() if path.exists() else []


def _select_writable_log(path: Path) -> Path:
    """Return the main log `path`, or the log of this worker's change if it is in a sandbox."""
    change_id = os.environ.get("FAB_WORKER_CHANGE")
    directory = path.with_name(_REQUESTS_DIRECTORY) / (change_id or "")
    is_confined = change_id and os.environ.get(SANDBOX_VARIABLE) and directory.is_dir()
    return directory / path.name if is_confined else path


def _append_decision(
    path: Path, request: ApprovalRequest, decision: GuardDecision
) -> ApprovalRequest:
    entry = replace(request, ts=timestamps.format_timestamp(), decision=decision)
    target = _select_writable_log(path)
    position = {} if target == path else {"after": len(_read_lines(path))}
    files.append_lines(target, json.dumps(asdict(entry) | position) + "\n", files.PRIVATE_MODE)
    return entry


@contextmanager
def _lock_log(project: Project) -> Iterator[Path]:
    path = get_log_path(project)
    files.create_private_directory(path.parent)
    with files.lock_file(_select_writable_log(path).with_name("guard.lock")):
        yield path
