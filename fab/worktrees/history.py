"""Asking git whether a change has landed, and which other commits its branch is built on."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fab.change.resolve import STATUS_FILE, Change, NoSuchChangeError, resolve_including_archived
from fab.config.docs_roots import build_generated_filter
from fab.project import Project
from fab.worktrees import objects
from fab.worktrees.commit_message import TRAILER
from supervisor.git import Git

_SUBJECT_ID = re.compile(r"\((\w+)\)$")
_HYDRATED = re.compile(r"^\s+hydrate:\s*[\"']?(done|skipped)", re.M)


class LoggedCommit(NamedTuple):
    """`change_id` is the value of its trailer, and `paths` are those that it changes."""

    id: str
    subject: str
    change_id: str
    paths: frozenset[str]


def read_commits(git: Git, *arguments: str) -> list[LoggedCommit]:
    """Return the commits that the `git rev-list` `arguments` select, oldest first."""
    pattern = f"--format=%x01%H%x02%s%x02%(trailers:key={TRAILER},valueonly,separator=%x20)%x02"
    flags = ("-z", "--reverse", "--topo-order", "--name-only", "--no-renames", "--no-relative")
    commits = []
    for entry in git("log", pattern, *flags, *arguments, "--").split("\x01")[1:]:
        commit, subject, trailer, paths = entry.split("\x02", 3)
        names = frozenset(filter(None, paths.lstrip("\0\n").split("\0")))
        commits.append(LoggedCommit(commit, subject, trailer.strip(), names))
    return commits


def map_trailer_commits(git: Git, revision: str) -> dict[str, str]:
    """Return the newest commit of `revision` for each change id that a trailer names."""
    pattern = f"--format=%H %(trailers:key={TRAILER},valueonly,separator=%x20)"
    log = git.try_run("log", "--no-merges", f"--grep=^{TRAILER}:", pattern, revision, "--")
    rows = (line.split() for line in reversed((log or "").splitlines()))
    return {change_id: row[0] for row in rows for change_id in row[1:]}


def find_landing(git: Git, change: Change, commit: str, target: str) -> str | None:
    """Return the commit of `target` that has the work of the change's `commit`, if there is one.

    It may have been merged, cherry-picked or squashed, by fab, by hand or by a forge. Later edits
    of `target`, a revert included, make no difference.
    """
    fork_point = git.try_run("merge-base", commit, target)
    if fork_point is None or fork_point == git.resolve_commit(commit):
        return fork_point
    if not (candidates := read_commits(git, "--no-merges", f"{fork_point}..{target}")):
        return None
    prefix = change.project.prefix
    directory = f"{prefix}fab/changes/{change.name}/"
    own = read_commits(git, "--no-merges", f"{fork_point}..{commit}")
    is_single = bool(own) and own[-1].change_id == change.id
    parent = f"{commit}^" if is_single else fork_point
    is_generated = build_generated_filter(change.project)

    def is_work(path: str) -> bool:
        return not (path.startswith(directory) or is_generated(path.removeprefix(prefix)))

    def has_same_status(candidate: LoggedCommit) -> bool:
        texts = [
            objects.read_file(git, each, directory + STATUS_FILE) for each in (candidate.id, commit)
        ]
        is_later_version = candidate.change_id and _HYDRATED.search(texts[0] or "")
        return texts[0] == texts[1] or bool(is_later_version)

    def has_same_edits(candidate: LoggedCommit) -> bool:
        merged = objects.merge_trees(git, parent, candidate.id, commit)
        differing = objects.list_changed_paths(git, candidate.id, merged.tree)
        return not any(map(is_work, (*merged.conflicts, *differing)))

    paths = set(filter(is_work, objects.list_changed_paths(git, parent, commit)))
    for candidate in (each for each in candidates if each.change_id in ("", change.id)):
        has_status = directory + STATUS_FILE in candidate.paths
        is_named = candidate.change_id or (has_status and not paths.isdisjoint(candidate.paths))
        if is_named and has_same_status(candidate):
            return candidate.id
        if paths and paths <= candidate.paths and has_same_edits(candidate):
            return candidate.id
    return None


def list_unlanded_commits(
    git: Git, checkout: Project, base: str, target: str
) -> Iterator[tuple[LoggedCommit, Change | None]]:
    """Yield each commit of `base` whose work `target` lacks, with the change that it is part of."""
    selection = ("--no-merges", "--cherry-pick", "--right-only", f"{target}...{base}")
    has_landed: dict[Change, bool] = {}
    for commit in reversed(read_commits(git, *selection)):
        change = find_change(checkout, commit)
        if change and change not in has_landed:
            has_landed[change] = bool(find_landing(git, change, commit.id, target))
        if not (change and has_landed[change]):
            yield commit, change


def find_change(checkout: Project, commit: LoggedCommit) -> Change | None:
    """Return the change that `commit` names in its trailer or at the end of its subject."""
    found = _SUBJECT_ID.search(commit.subject)
    change_id = commit.change_id or (found[1] if found else "")
    try:
        change = resolve_including_archived(checkout, change_id) if change_id else None
    except NoSuchChangeError:
        return None
    return change if change and change.id == change_id else None
