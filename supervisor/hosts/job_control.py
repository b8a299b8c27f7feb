"""Querying and cancelling one attempt on its host."""

import anyio

from supervisor.hosts.client import get_host_client
from supervisor.hosts.errors import HostError, HostUnreachableError
from supervisor.hosts.monitor import get_host_monitor
from supervisor.hosts.status_report import (
    HostReport,
    RemoteProcessState,
)
from supervisor.record import HostSpec

_CANCEL_TIMEOUT_S = 120.0


async def poll_host(host_spec: HostSpec, token: str) -> HostReport:
    """Return the host's report on the attempt `token`, or raise HostUnreachableError."""
    if isinstance(poll_result := await get_host_monitor(host_spec).poll_attempt(token), HostReport):
        return poll_result
    raise HostUnreachableError(str(poll_result))


async def cancel_job(host_spec: HostSpec, token: str) -> None:
    """Cancel the Slurm job of the attempt `token`, and wait until it has left the queue."""
    try:
        await get_host_client(host_spec).call_for_text("cancel_job", token, timeout_s=60)
    except HostError as error:
        raise HostUnreachableError(str(error)) from None
    with anyio.move_on_after(_CANCEL_TIMEOUT_S):
        delay_s = 0.05
        while True:
            report = await poll_host(host_spec, token)
            is_queued = report.queue_error or (report.job and not report.job.is_finished)
            if not is_queued or report.process_state in (
                RemoteProcessState.CANCELLED,
                RemoteProcessState.EXITED,
            ):
                return
            await anyio.sleep(delay_s := min(delay_s * 2, 2))
    raise HostUnreachableError(
        f"Slurm has not ended its job {_CANCEL_TIMEOUT_S:.0f} s after `scancel`"
    )
