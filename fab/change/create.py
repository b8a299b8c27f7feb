"""Creating and renaming changes."""

import os
import re
import shutil
import time
from collections.abc import Mapping

from fab.change import active_change
from fab.change.backlog import read_backlog
from fab.change.directories import lock_change_directories, reject_if_worker_running
from fab.change.instance_lookup import reject_if_behind_worktree
from fab.change.resolve import (
    STATUS_FILE,
    Change,
    list_archived_changes,
    list_changes,
    read_active_change_name,
)
from fab.change.stage_events import apply_event, run_hook
from fab.change.stages import StageEvent
from fab.change.status_transaction import StatusTransaction, edit_status
from fab.config.cascade import load_config
from fab.formats import get_formats
from fab.github_client import GitHubClient
from fab.kit_files import get_kit_dir
from fab.project import Project, find_main_worktree
from fab.stage import Stage
from supervisor import timestamps
from supervisor.errors import FabError
from supervisor.git import Git
from supervisor.storage import files
from supervisor.storage.yaml.write import format_inline

MAX_SLUG_CHARS = 200
ID_CHARS = "abcdefghijklmnopqrstuvwxyz0123456789"


def create_change(
    project: Project,
    slug: str,
    change_id: str | None = None,
    log_args: str = "",
    skill: str = "fab-new",
) -> Change:
    """Create a change directory atomically, with its intake stage active.

    `change_id` defaults to the backlog id in a worktree of `fab batch new`, and otherwise to a
    random unused id. `log_args` is recorded in the history as the arguments of `skill`, which is
    also the driver of the intake.
    """
    _validate_slug(slug)
    if change_id and not re.fullmatch("[a-z0-9]{4}", change_id):
        raise FabError(f"Invalid change-id '{change_id}' (expected 4 lowercase alphanumeric chars)")
    change_id = change_id or _find_backlog_id(project)
    change = Change(project, format_change_name(change_id or _generate_change_id(project), slug))
    _reject_if_name_in_use(change)
    transaction = create_initial_status(change, _get_author(project), skill)
    if log_args:
        transaction.append_history("command", cmd=skill, args=log_args)
    run_hook(change, Stage.INTAKE, "pre", load_config(project))
    with lock_change_directories(project):
        _reject_if_name_in_use(change)
        write_change_directory(change, transaction, {})
    return change


def format_change_name(change_id: str, slug: str) -> str:
    """Return the directory name of a change that is created today."""
    return f"{time.strftime('%y%m%d')}-{change_id}-{slug}"


def write_change_directory(
    change: Change, transaction: StatusTransaction, documents: Mapping[str, str]
) -> None:
    """Create the directory of `change` in one rename. `documents` maps file names to text.

    The caller must hold `lock_change_directories`.
    """
    staged = Change(change.project, ".fab-tmp-new")
    shutil.rmtree(staged.dir, ignore_errors=True)
    try:
        staged.dir.mkdir(parents=True)
        for name, text in {STATUS_FILE: transaction.render_text(), **documents}.items():
            files.write_atomic(staged.dir / name, text)
        files.append_lines(staged.history_path, transaction.history)
        staged.dir.rename(change.dir)
    except OSError as error:
        shutil.rmtree(staged.dir, ignore_errors=True)
        raise OSError(error.errno, error.strerror, str(change.dir)) from None


def rename_change(project: Project, name: str, slug: str) -> Change:
    """Give the change `name` a new `slug`: rename its directory, status and active link."""
    _validate_slug(slug)
    with lock_change_directories(project):
        old_change = Change(project, name)
        if old_change not in list_changes(project):
            raise FabError(f"Change folder '{name}' not found")
        if not old_change.slug:
            raise FabError("invalid folder name format")
        new_change = Change(project, name.removesuffix(old_change.slug) + slug)
        if new_change == old_change:
            raise FabError("New name is the same as current name")
        if new_change.dir.exists() and not new_change.dir.samefile(old_change.dir):
            raise FabError(f"Folder '{new_change.name}' already exists")
        reject_if_behind_worktree(old_change, "rename")
        reject_if_worker_running(
            old_change, "rename", "wait for it, or terminate it with `fab dispatch kill`"
        )
        old_change.dir.rename(new_change.dir)
        try:
            with edit_status(new_change) as transaction:
                transaction.fields["name"] = new_change.name
                args = f"--folder {name} --slug {slug}"
                transaction.append_history("command", cmd="changeman-rename", args=args)
        except FabError, OSError:
            new_change.dir.rename(old_change.dir)
            raise
        if read_active_change_name(project) == name:
            active_change.set_active_change(new_change)
    return new_change


def _validate_slug(slug: str) -> None:
    if not slug:
        raise FabError("--slug is required")
    if len(slug) > MAX_SLUG_CHARS:
        raise FabError(f"the slug is over the limit of {MAX_SLUG_CHARS} characters; shorten it")
    if not re.fullmatch("[a-z0-9]+(-[a-z0-9]+){1,5}", slug):
        raise FabError(
            f"Invalid slug format '{slug}' "
            "(use two to six lowercase words joined by hyphens, such as 'fix-login-timeout')"
        )


def _find_backlog_id(project: Project) -> str | None:
    """Return the unused backlog id that the linked worktree of `project` is named after, if any."""
    name, main_worktree = project.top_level.name, find_main_worktree(project.top_level)
    if main_worktree == project.top_level or any(c.id == name for c in list_changes(project)):
        return None
    items = read_backlog(Project(main_worktree / project.prefix))
    return name if any(item.id == name and not item.is_done for item in items) else None


def _generate_change_id(project: Project) -> str:
    used_ids = {change.id for change in (*list_changes(project), *list_archived_changes(project))}
    while True:
        change_id = "".join(ID_CHARS[byte % len(ID_CHARS)] for byte in os.urandom(4))
        if change_id not in used_ids:
            return change_id


def _reject_if_name_in_use(change: Change) -> None:
    """Reject an id in use or an archived name. Backlog items may reuse an archived id."""
    for other in list_changes(change.project):
        if other.id == change.id:
            raise FabError(f"Change ID '{change.id}' already in use ({other.name})")
    if any(other.name == change.name for other in list_archived_changes(change.project)):
        raise FabError(
            f"{change.name} is in the archive; choose another slug, "
            f"or restore it with `fab change restore {change.name}`"
        )


def create_initial_status(change: Change, author: str, driver: str) -> StatusTransaction:
    """Return the unsaved status of a new change, whose intake stage `driver` has started."""
    template = get_kit_dir() / "templates/status.yaml"
    values = {
        "ID": format_inline(change.id),
        "NAME": format_inline(change.name),
        "CREATED": timestamps.format_timestamp(),
        "CREATED_BY": format_inline(author),
    }
    text = re.sub(
        r"\{(\w+)\}",
        lambda placeholder: values.get(placeholder[1], placeholder[0]),
        files.read_text(template),
    )
    transaction = StatusTransaction(text, template)
    formats = get_formats(change.project)
    apply_event(transaction, StageEvent.START, Stage.INTAKE, formats, driver=driver)
    return transaction


def _get_author(project: Project) -> str:
    root = project.root
    return GitHubClient(root).get_login() or Git(root).try_run("config", "user.name") or "unknown"
