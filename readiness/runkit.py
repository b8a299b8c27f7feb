"""An adapter for the readiness probe of HexoKit (`hexokit` or `rk`), used if it is installed."""

import shutil
from collections.abc import Callable

from readiness.errors import PaneMissingError, TmuxError
from readiness.pane import Pane

_STATES = {"ready": "ready", "parked": "parked", "running": "booting"}
# Shorter than the lease of the pane's input lock, which is not renewed while HexoKit runs.
_TIMEOUT_S = 3


def find_program() -> str | None:
    """Return the name under which HexoKit is on PATH, if it is."""
    return next(filter(shutil.which, ("hexokit", "rk")), None)


def find_run_kit(warn: Callable[[str], None]) -> RunKit | None:
    """Return the probe if HexoKit is installed. `warn` receives its warning."""
    return RunKit(warn, program) if (program := find_program()) else None


class RunKit:
    """The probe. Use one per process: it checks support once and warns at most once."""

    def __init__(self, warn: Callable[[str], None], program: str = "rk") -> None:
        self._warn = warn
        self._program = program
        self._is_supported: bool | None = None

    async def classify_pane(self, pane: Pane) -> str | None:
        """Return the `ReadinessState` value that HexoKit reports, or None if it reports none."""
        if self._is_supported is None:
            self._is_supported = "parked" in await _run_await_command(self._program, pane, "--help")
        if not self._is_supported:
            return None
        server = pane.socket.rpartition("/")[2] or pane.tmux.name
        scope = ("-L", server) if server else ()
        report = await _run_await_command(
            self._program, pane, "--ready", pane.id, "--timeout", str(_TIMEOUT_S), *scope
        )
        state_name = next(iter(report.split()), "")
        if state_name == "gone":
            raise PaneMissingError(f"pane {pane.id} not found")
        if state_name not in _STATES:
            self._is_supported = False
            self._warn(
                f"`{self._program} mux await --ready` gave no answer; probing the pane directly"
            )
        return _STATES.get(state_name)


async def _run_await_command(program: str, pane: Pane, *args: str) -> str:
    try:
        result = await pane.tmux.run_program([program, "mux", "await", *args])
    except TmuxError:
        return ""
    return result.stdout if result.exit_code == 0 or result.stdout.startswith("gone") else ""
