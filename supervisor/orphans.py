"""Processes that outlived their worker, found by the attempt's token and never by name."""

from collections.abc import Iterable
from dataclasses import dataclass

from supervisor import attempt_archive
from supervisor.dispatch_paths import Dispatch
from supervisor.observe import read_observation
from supervisor.record import AttemptRecord
from supervisor.state import Liveness
from supervisor.system import processes
from supervisor.system.processes import ProcessIdentity
from supervisor.system.termination import terminate_process_tree


@dataclass(frozen=True)
class OrphanProcess:
    """A live process of an attempt that has ended."""

    dispatch: Dispatch
    attempt: int
    identity: ProcessIdentity
    command: str


def find_orphans(dispatches: Iterable[Dispatch]) -> list[OrphanProcess]:
    """Return the live processes of the ended attempts of `dispatches`, archived ones included."""
    # Read first, so a listed process whose attempt is then observed to have ended has outlived it.
    process_table = processes.ProcessTable()
    tokens = set(process_table.by_token)
    orphans = []
    for dispatch in dispatches if tokens else ():
        records = {
            record.process_token: record
            for record in attempt_archive.read_archived_records(dispatch).values()
        }
        if observation := read_observation(dispatch):
            records[observation.record.process_token] = observation.record
            # A pane worker that is done stays at its prompt until it is reaped.
            if observation.is_running or (
                observation.record.pane
                and observation.liveness_report.liveness is not Liveness.GONE
            ):
                del records[observation.record.process_token]
        for record in records.values():
            if record.process_token in tokens:
                orphans += [
                    OrphanProcess(
                        dispatch,
                        record.attempt,
                        process.identity,
                        processes.read_command_line(process.pid),
                    )
                    for process in process_table.find_worker_processes([], record.process_token)
                    if not process.is_wrapper and processes.is_alive(process.identity)
                ]
    return orphans


async def terminate_leftover_processes(record: AttemptRecord, *, has_just_ended: bool) -> bool:
    """Terminate what the ended attempt of `record` left running. Return True if there was any.

    An agent that is still open in its pane is kept, with its descendants. `has_just_ended` means
    that the wrapper's session id cannot have been reused. A host does this itself, when the
    worker exits or its pane is closed.
    """
    if record.host or not (root := record.identity) or root.boot_id != processes.get_boot_id():
        return False
    if not processes.may_have_worker_processes(root, record.process_token):
        return False
    process_table, token = processes.ProcessTable(root.start), record.process_token
    # A process with an empty environment has no token, and is found only by its session.
    session = [
        process.identity
        for process in process_table.by_pid.values()
        if has_just_ended and process.session_id == root.pid
    ]
    roots = [process] if (process := process_table.by_pid.get(root.pid)) and record.pane else []
    kept = {process.pid for process in process_table.find_descendants(roots)}
    leftovers = [
        process.identity
        for process in process_table.find_worker_processes(session, token)
        if not (process.is_wrapper or process.pid in kept)
    ]
    return bool(leftovers) and await terminate_process_tree(
        leftovers, "" if roots else token, exclude=lambda process: process.is_wrapper
    )
