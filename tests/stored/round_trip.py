"""Read a stored file with the current code and write it back. All imports of internals are here."""

from fab.project import Project
from fab.run_state.store import RunStateStore, read_run_state
from supervisor.dispatch_paths import Dispatch
from supervisor.hosts.cached_status import read_cached_status
from supervisor.rate_limits import RateLimitStore


def rewrite_ledger(root, key, name):
    RunStateStore(Project(root), key, name).release_claim()


def rewrite_dispatch_record(root, change_id, stage):
    dispatch = Dispatch(root, change_id, stage)
    record = dispatch.load_record()
    dispatch.record_path.unlink()
    dispatch.save_record(record)


def rewrite_host_file(root, change_id, stage):
    dispatch = Dispatch(root, change_id, stage)
    contact = read_cached_status(dispatch, dispatch.load_record())
    dispatch.get_file_path(".host").unlink()
    contact.save_status(dispatch)


def rewrite_holds(root):
    """Add a hold for the provider `other`, which rewrites the existing entries."""
    RateLimitStore(root / ".fab-run/holds").record_rate_limit("other", 1.0, 2.0, None, "429")


def read_claim_fields(root, key):
    """Return the ledger's `waiting` and driver pid, the two values that a claim overwrites."""
    ledger = read_run_state(Project(root), key)
    return ledger.model_dump()["waiting"] or "", ledger.owner_process and ledger.owner_process.pid
