"""The files that change in the same commits as given files."""

from collections import Counter
from collections.abc import Collection, Container, Iterator, Sequence
from typing import NamedTuple

from fab.dependency_map.cache import ObjectCache
from fab.project import Project
from supervisor.git import Git

MAX_COMMITS = 1000
# A larger commit, such as a reformatting, is no evidence of coupling.
MAX_COMMIT_FILES = 30
MIN_SHARED_COMMITS = 2
MIN_CONFIDENCE = 0.25

# Each changed file of a commit: its path, or its old and new paths if it was renamed.
type _CommitFiles = Sequence[Sequence[str]]


class CoChange(NamedTuple):
    """`path` is in `commit_count` commits of a queried file, a fraction `confidence` of them."""

    path: str
    commit_count: int
    confidence: float


def is_change_record(path: str) -> bool:
    """Return True for the files in `fab/changes/`, which are in every change."""
    return "/fab/changes/" in f"/{path}"


def read_history(project: Project, git: Git, revision: str) -> list[set[str]]:
    """Return the files of each recent commit of `revision`, under their present paths. Blocks."""
    options = (f"--max-count={MAX_COMMITS}", "--min-parents=1", "--max-parents=1")
    commits = (git.try_run("rev-list", *options, revision, "--") or "").split()
    cache = ObjectCache(project, "commits")
    if missing := [commit for commit in commits if commit not in cache.entries]:
        flags = ("--stdin", "-r", "-z", "--always", "--name-status", "--find-renames=100%")
        output = git("diff-tree", *flags, stdin="".join(f"{commit}\n" for commit in missing))
        cache.entries.update(_parse_commits(output))
        cache.save_entries(set(commits))
    history, present_paths = [], dict[str, str]()
    for files in (cache.entries[commit] for commit in commits):
        if len(files) <= MAX_COMMIT_FILES:
            history.append({present_paths.get(paths[-1], paths[-1]) for paths in files})
        renames = (paths for paths in files if len(paths) == 2)
        present_paths |= {old: present_paths.get(new, new) for old, new in renames}
    return history


def _parse_commits(output: str) -> Iterator[tuple[str, _CommitFiles]]:
    commits: dict[str, list[list[str]]] = {}
    fields = iter(output.split("\0")[:-1])
    for field in fields:
        if len(field) >= 40:
            files = commits[field] = []
        else:
            paths = [next(fields) for _ in range(2 if field.startswith("R") else 1)]
            # Past the limit, only the renames of a commit are used.
            is_used = len(files) <= MAX_COMMIT_FILES or len(paths) == 2
            if is_used and not is_change_record(paths[-1]):
                files.append(paths)
    yield from commits.items()


def find_co_changes(
    history: Sequence[set[str]], paths: Collection[str], existing_paths: Container[str]
) -> list[CoChange]:
    """Return those of `existing_paths` that often change with one of `paths`, strongest first."""
    queried = set(paths)
    counts = Counter(
        (path, other) for files in history for path in files & queried for other in files
    )
    candidates = [
        CoChange(other, count, round(count / counts[path, path], 2))
        for (path, other), count in counts.items()
        if count >= max(MIN_SHARED_COMMITS, MIN_CONFIDENCE * counts[path, path])
        and other not in queried
        and other in existing_paths
    ]
    strongest: dict[str, CoChange] = {}
    for candidate in sorted(candidates, key=lambda c: (-c.confidence, -c.commit_count, c.path)):
        strongest.setdefault(candidate.path, candidate)
    return list(strongest.values())
