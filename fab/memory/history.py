"""Which changes touched which memory files, according to git."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from fab.change.resolve import Change, list_archived_changes, list_changes
from fab.memory.log import MemoryLogEntry
from fab.memory.tree import MemoryDirectory
from fab.project import Project
from supervisor.git import Git
from supervisor.storage import yaml

_ACTIONS = {"A": "Creation", "D": "Deprecation"}
_COMMIT_MARKER = "\x01"


class FileCommit(NamedTuple):
    """A commit of one file. `action` is "Creation", "Update" or "Deprecation"."""

    date: str
    subject: str
    action: str


type FileHistory = dict[str, list[FileCommit]]

# For a checkout and a directory in it: a commit, and the history up to that commit.
_history_cache: dict[tuple[Project, str], tuple[str, FileHistory]] = {}


class ChangeRegistry:
    """All changes by name and by id. An unarchived change takes precedence for a shared id."""

    def __init__(self, project: Project) -> None:
        changes = [
            change
            for change in (*list_archived_changes(project), *list_changes(project))
            if change.id
        ]
        self.by_name = {change.name: change for change in changes}
        self.by_id = {change.id: change for change in changes}
        self.ids = {
            word.encode(errors="surrogateescape"): change.id
            for word, change in (self.by_name | self.by_id).items()
        }
        self._summaries: dict[str, str] = {}

    def find_in_subject(self, subject: str) -> Change | None:
        """Return the change that the commit `subject` mentions by name or id, or None."""
        words = re.split(r"[ \t/():]+", subject)
        matches = (
            lookup[word]
            for lookup in (self.by_name, self.by_id)
            for word in words
            if word in lookup
        )
        return next(matches, None)

    def get_summary(self, change: Change) -> str:
        """Return the summary of `change` on one line, or else its slug."""
        if change.name not in self._summaries:
            summary = change.ledger_record.summary if change.ledger_record else ""
            with suppress(FileNotFoundError):
                summary = yaml.load_file(change.status_path, ("summary",)).get("summary") or ""
            self._summaries[change.name] = (
                re.sub(r"\s*[\r\n]\s*", " ", str(summary).strip()) or change.slug
            )
        return self._summaries[change.name]


def read_file_commits(project: Project, directory: str, revisions: str = "HEAD") -> FileHistory:
    """Return the commits of each file in `directory`, newest first; none outside a repository."""
    output = Git(project.root).try_run(
        *("-c", "log.follow=false", "log", "--no-show-signature", "--relative", "--name-status"),
        *("-z", "--date=short", f"--format={_COMMIT_MARKER}%ad %s", revisions),
        *("--", f":(literal){directory}"),
    )
    commits: FileHistory = {}
    date = subject = ""
    fields = iter((output or "").split("\0")[:-1])
    for field in fields:
        if field.startswith(_COMMIT_MARKER):
            date, _, subject = field[1:].partition(" ")
            continue
        status = field.lstrip("\n")[0]
        if status in "RC":
            next(fields)
        commit = FileCommit(date, subject, _ACTIONS.get(status, "Update"))
        commits.setdefault(next(fields), []).append(commit)
    return commits


def read_file_commits_incrementally(project: Project, directory: str) -> FileHistory:
    """Do as `read_file_commits`, reading only the commits since an earlier call in this process.

    The cache ends at the parent of HEAD, because landing replaces HEAD with another commit.
    """
    git, key = Git(project.root), (project.checkout, directory)
    anchor, history = _history_cache.get(key, ("", {}))
    if not (anchor and git.is_ancestor(anchor, "HEAD")):
        if not (anchor := git.resolve_commit("HEAD^") or ""):
            return read_file_commits(project, directory)
        history = read_file_commits(project, directory, anchor)
        _history_cache[key] = anchor, history
    recent = read_file_commits(project, directory, f"{anchor}..HEAD")
    return history | {path: commits + history.get(path, []) for path, commits in recent.items()}


def generate_log_entries(
    directory: MemoryDirectory,
    frozen_entries: list[MemoryLogEntry],
    history: FileHistory,
    registry: ChangeRegistry,
) -> Iterator[MemoryLogEntry]:
    """Yield an entry for each file and change not in `frozen_entries`, from its last commit.

    A commit that mentions no change has no deduplication key, so only a new log includes it.
    """
    logged = {(entry.file_stem, entry.change_id) for entry in frozen_entries}
    for name in (name for name in directory.topics if name.endswith(".md")):
        path, file_stem = directory.get_path(name), name.removesuffix(".md")
        for date, subject, action in sorted(
            history.get(path, ()), key=lambda commit: commit.date, reverse=True
        ):
            change = registry.find_in_subject(subject)
            if change and (file_stem, change.id) not in logged:
                logged.add((file_stem, change.id))
                text = f"{registry.get_summary(change)} ({change.id})"
            elif not change and not frozen_entries:
                text = subject.replace("\r", " ")
            else:
                continue
            yield MemoryLogEntry.from_text(
                date, action, file_stem, path.removeprefix(directory.root.path), text
            )
