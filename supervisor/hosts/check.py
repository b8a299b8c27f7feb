"""Checks that a host can run workers."""

from collections.abc import Iterable

from supervisor.hosts.client import get_host_client
from supervisor.hosts.errors import HostError, HostUnreachableError
from supervisor.hosts.status_report import build_unreachable_report
from supervisor.record import HostSpec

_UTILITIES = "awk cat cksum cp date env git grep head ln ls mkdir mv rm sed sleep tail tr wc"
_TIMEOUT_S = 60.0


async def require_host_programs(name: str, host_spec: HostSpec, programs: Iterable[str]) -> None:
    """Raise unless the host called `name` is reachable and has all of `programs` on its PATH."""
    try:
        missing = await _find_missing_programs(host_spec, programs)
    except HostUnreachableError as error:
        raise HostUnreachableError(f"host {name} is unreachable: {error}") from None
    if missing:
        raise HostError(f"host {name} is not ready: {'; '.join(missing)}")


async def find_host_problems(host_spec: HostSpec, programs: Iterable[str]) -> list[str]:
    """Return one message per missing requirement, or one that says why the check failed."""
    slurm_programs = () if host_spec.sbatch_options is None else ("sbatch", "scancel", "squeue")
    try:
        if problems := await _find_missing_programs(
            host_spec, (*_UTILITIES.split(), *slurm_programs, *programs)
        ):
            return problems
        command = (
            ("check_logout_risk",)
            if host_spec.sbatch_options is None
            else ("test_submission", *host_spec.sbatch_options)
        )
        return (
            await get_host_client(host_spec).call_for_text(*command, timeout_s=_TIMEOUT_S)
        ).splitlines()
    except HostUnreachableError as error:
        return [build_unreachable_report(error).detail]
    except HostError as error:
        return [str(error)]


async def _find_missing_programs(host_spec: HostSpec, programs: Iterable[str]) -> list[str]:
    output = await get_host_client(host_spec).call_for_text(
        "list_missing_programs", *dict.fromkeys(programs), timeout_s=_TIMEOUT_S
    )
    remedy = "install it, or add its directory to `path`"
    return [f"`{name}` is not on PATH; {remedy}" for name in output.splitlines()]
