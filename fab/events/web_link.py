"""The address of the running `fab web`, without its token, for links in notifications."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from fab.guard.approvals import get_main_checkout
from fab.project import Project
from fab.run_state.model import StoredModel
from supervisor.storage import files
from supervisor.system import processes
from supervisor.system.processes import ProcessIdentity


class _WebAddress(StoredModel, frozen=True):
    url: str
    owner: ProcessIdentity


def publish_web_address(project: Project, base_url: str) -> Path:
    """Record that this process serves `project` at `base_url`, and return the record's path."""
    address, path = (
        _WebAddress(url=base_url, owner=processes.get_own_identity()),
        _get_path(project),
    )
    files.write_atomic(path, address.model_dump_json() + "\n", files.PRIVATE_MODE)
    return path


def find_web_link(project: Project, change_id: str | None) -> str | None:
    """Return the URL of the change, or without one of the Inbox. None if no server is running."""
    with suppress(OSError, ValueError):
        address = _WebAddress.model_validate_json(_get_path(project).read_bytes())
        if processes.is_alive(address.owner):
            return f"{address.url}/{f'changes/{quote(change_id)}' if change_id else ''}"
    return None


def _get_path(project: Project) -> Path:
    return get_main_checkout(project).run_dir / "web.json"
