"""Detection of how fab was installed, and its upgrade with the same tool."""

import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from supervisor.errors import FabError

DISTRIBUTION = "fab-supervisor"


@dataclass(frozen=True)
class UpgradeCommand:
    """A command that upgrades fab.

    `is_managed` means that the environment is dedicated to fab, so fab may run `argv` itself.
    """

    argv: tuple[str, ...]
    is_managed: bool = False

    def __str__(self) -> str:
        return shlex.join(self.argv)


def upgrade_self() -> Iterator[str]:
    """Upgrade fab or print the command, yielding output lines.

    Nothing may be imported after the tool starts, because it replaces this package's files.
    """
    distribution = next(iter(metadata.distributions(name=DISTRIBUTION)), None)
    if distribution is None:
        yield "This fab runs from its source, and was not installed. Update that source."
        return
    installer = (distribution.read_text("INSTALLER") or "").strip()
    upgrade = get_upgrade_command(
        Path(sys.prefix), installer, distribution.read_text("direct_url.json")
    )
    if not upgrade.is_managed or not shutil.which(upgrade.argv[0]):
        yield f"fab cannot upgrade this installation itself. Run:\n  {upgrade}"
    else:
        yield f"Running {upgrade}"
        if exit_code := subprocess.run(upgrade.argv).returncode:
            raise FabError(f"`{upgrade}` exited {exit_code}; see its output above")
    yield "After an upgrade, run `fab upgrade-repo` in each project."


def get_upgrade_command(prefix: Path, installer: str, direct_url: str | None) -> UpgradeCommand:
    """Return the upgrade command for the environment at `prefix`.

    `installer` and `direct_url` are the distribution's INSTALLER and direct_url.json. Each command
    reinstalls, because a new commit may have the same version.
    """
    origin = json.loads(direct_url or "{}")
    if origin.get("dir_info", {}).get("editable"):
        return UpgradeCommand(("git", "-C", unquote(urlsplit(origin["url"]).path), "pull"))
    if (prefix / "uv-receipt.toml").exists():
        return UpgradeCommand(
            ("uv", "tool", "upgrade", "--reinstall", DISTRIBUTION), is_managed=True
        )
    if (prefix / "pipx_metadata.json").exists():
        force = "--pip-args=--force-reinstall"
        return UpgradeCommand(("pipx", "upgrade", force, prefix.name), is_managed=True)
    source = origin.get("url", DISTRIBUTION)
    if vcs := origin.get("vcs_info"):
        revision = vcs.get("requested_revision")
        source = f"{vcs['vcs']}+{source}" + (f"@{revision}" if revision else "")
    python = str(prefix / "bin/python")
    if installer == "uv":
        return UpgradeCommand(("uv", "pip", "install", "--python", python, "--reinstall", source))
    return UpgradeCommand((python, "-m", "pip", "install", "--force-reinstall", source))
