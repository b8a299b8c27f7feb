"""`fab doctor`: checks of the programs that fab calls."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fab import __version__
from fab.workspace.findings import CheckFinding, Severity
from supervisor.system.systemd_scope import check_logout_risk


class _Tool(NamedTuple):
    name: str
    version_flag: str
    severity: Severity
    needed_for: str
    min_version: tuple[int, ...] = ()


_TOOLS = (
    _Tool(
        "git", "--version", Severity.FAILURE, "`fab run` (`git merge-tree --write-tree`)", (2, 38)
    ),
    _Tool("bash", "--version", Severity.WARNING, "the scripts in fab/sync"),
    _Tool("tmux", "-V", Severity.WARNING, "pane workers and the operator", (3, 2)),
    _Tool("gh", "--version", Severity.WARNING, "pull requests"),
)


def check_required_programs() -> list[CheckFinding]:
    """Check fab, each required program, and whether workers survive a logout."""
    with ThreadPoolExecutor() as pool:
        tools, risk = pool.map(_check_tool, _TOOLS), pool.submit(check_logout_risk)
        findings = [_check_fab_on_path(), *tools]
    if problem := risk.result():
        findings.append(CheckFinding(Severity.WARNING, problem))
    return findings


def _check_tool(tool: _Tool) -> CheckFinding:
    remedy = f"fab needs it for {tool.needed_for}; install it with your package manager."
    if not shutil.which(tool.name):
        return CheckFinding(tool.severity, f"{tool.name} — not found", remedy)
    try:
        output = subprocess.check_output(
            [tool.name, tool.version_flag], stderr=subprocess.STDOUT, errors="replace", timeout=10
        )
    except OSError, subprocess.SubprocessError:
        return CheckFinding(tool.severity, f"{tool.name} — does not run", remedy)
    version = re.search(r"(\d+)\.(\d+)[\w.]*", output)
    if version and (int(version[1]), int(version[2])) < tool.min_version:
        min_version = ".".join(map(str, tool.min_version))
        remedy = f"fab needs {min_version} or later for {tool.needed_for}; upgrade {tool.name}."
        return CheckFinding(
            tool.severity, f"{tool.name} {version[0]} — older than {min_version}", remedy
        )
    return CheckFinding(Severity.OK, f"{tool.name} {version[0]}" if version else tool.name)


def _check_fab_on_path() -> CheckFinding:
    """Check that `fab` on PATH is this program; fab-kit and Fabric use the same name."""
    remedy = "Skills and workers call it by name; see `uv tool update-shell` or `pipx ensurepath`."
    executable = shutil.which("fab")
    if executable is None:
        return CheckFinding(Severity.FAILURE, "fab — not found on PATH", remedy)
    own_paths = (sys.argv[0], str(Path(sys.executable).with_name("fab")))
    if os.path.realpath(executable) not in map(os.path.realpath, own_paths):
        return CheckFinding(
            Severity.WARNING, f"fab — another one, {executable}, is first on PATH", remedy
        )
    return CheckFinding(Severity.OK, f"fab {__version__}")
