"""The finding of `fab doctor` about the sandbox."""

from fab.config.cascade import read_config
from fab.project import find_project
from fab.sandbox.settings import select_backend
from fab.workspace.findings import CheckFinding, Severity
from supervisor.errors import FabError
from supervisor.sandbox.policy import Backend


def check_sandbox_backend() -> CheckFinding:
    """Return which back end is in force for the project in the working directory, if any."""
    project = find_project()
    try:
        config = read_config(project.checkout if project else None)
    except FabError as error:
        return CheckFinding(Severity.WARNING, f"sandbox — unknown: {error}")
    try:
        backend, reason = select_backend(config)
    except FabError as error:
        return CheckFinding(Severity.FAILURE, f"sandbox — {error}")
    if backend is Backend.BUBBLEWRAP:
        return CheckFinding(Severity.OK, "sandbox: bubblewrap")
    if backend is Backend.LANDLOCK:
        return CheckFinding(Severity.OK, f"sandbox: Landlock, the weaker fallback ({reason})")
    if config.get("run.sandbox") == "none":
        return CheckFinding(Severity.INFO, f"sandbox: none ({reason})")
    remedy = "Workers can write whatever you can. On Linux, install bubblewrap."
    return CheckFinding(Severity.WARNING, f"sandbox: none ({reason})", remedy)
