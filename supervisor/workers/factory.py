"""Creation of the worker that a record describes.

Each kind of worker is imported on first use, so a one-shot command loads only the one it needs.
"""

from typing import TYPE_CHECKING

from supervisor.dispatch_paths import Dispatch
from supervisor.record import AttemptRecord
from supervisor.workers.base import BaseWorker

if TYPE_CHECKING:
    from supervisor.workers.pane import PaneWorker


def create_worker(dispatch: Dispatch, record: AttemptRecord) -> BaseWorker:
    """Return the worker for the mode and host of `record`."""
    if record.mode == "pane":
        return create_pane_worker(dispatch, record)
    if record.host:
        from supervisor.workers.remote import RemoteWorker

        return RemoteWorker(dispatch, record)
    from supervisor.workers.headless import HeadlessWorker

    return HeadlessWorker(dispatch, record)


def create_pane_worker(dispatch: Dispatch, record: AttemptRecord) -> PaneWorker:
    """Return the local or remote worker for `record`, whose mode must be `pane`."""
    from supervisor.workers.pane import PaneWorker

    assert record.mode == "pane"
    if record.host:
        from supervisor.workers.remote_pane_host import RemotePaneHost

        return PaneWorker(dispatch, record, RemotePaneHost(dispatch, record.host_spec))
    from supervisor.workers.local_pane_host import LocalPaneHost

    return PaneWorker(dispatch, record, LocalPaneHost(dispatch))
