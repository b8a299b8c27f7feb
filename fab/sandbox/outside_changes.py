"""Detection of changes to the checkout, refs and stash while a worker ran with no sandbox."""

import json
from contextlib import suppress
from pathlib import Path

from fab.project import Project
from supervisor.git import Git
from supervisor.storage import files

_SHELL_FILES = (".bashrc", ".bash_profile", ".profile", ".zshrc", ".gitconfig")
_CHANGE_REFS = "refs/fab/changes/"

# The value of each watched item, by its kind and name.
type Fingerprint = dict[str, dict[str, str]]


def save_fingerprint(checkout: Project, path: Path) -> None:
    """Write the state of what a worker must not change to `path`. Blocks."""
    files.write_atomic(path, json.dumps(_take_fingerprint(checkout)), sync=False)


def list_outside_changes(checkout: Project, path: Path) -> list[str]:
    """Describe what differs from the fingerprint at `path`, and delete it. Blocks.

    fab's own writes are omitted. The user's cannot be told from a worker's.
    """
    try:
        before: Fingerprint = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return []
    after, git = _take_fingerprint(checkout), Git(checkout.top_level)
    path.unlink()

    def list_differences(kind: str) -> list[tuple[str, str, str]]:
        names = sorted(before[kind].keys() | after[kind].keys())
        rows = ((name, before[kind].get(name, ""), after[kind].get(name, "")) for name in names)
        return [row for row in rows if row[1] != row[2]]

    changes = []
    for ref, old, new in list_differences("refs"):
        if ref in before["managed"] or ref in after["managed"] or _is_landing(git, old, new):
            continue
        outcome = f"moved from {old[:12]}" if new else f"was deleted at {old[:12]}"
        changes.append(f"{ref} {outcome if old else 'was created'}")
    for commit, old, _ in list_differences("stash"):
        changes.append(f"the stash {'lost' if old else 'gained'} {commit[:12]}")
    return changes + [f"{name} changed" for name, _, _ in list_differences("files")]


def _take_fingerprint(checkout: Project) -> Fingerprint:
    git, shared = Git(checkout.top_level), checkout.common_git_dir
    patterns = ("refs/heads", "refs/tags", "refs/stash", f"{_CHANGE_REFS}*/base")
    listing = git("for-each-ref", "--format=%(refname) %(objectname)", *patterns)
    refs = {ref: commit for ref, _, commit in (row.partition(" ") for row in listing.splitlines())}
    managed = {
        f"refs/heads/{ref.split('/')[3]}": refs.pop(ref)
        for ref in list(refs)
        if ref.startswith(_CHANGE_REFS)
    }
    stash = git("rev-list", "-g", "refs/stash").split() if refs.pop("refs/stash", "") else []
    edited = (row[3:] for row in git.list_paths("status", "--porcelain", "--no-renames", "-uall"))
    paths = [
        *(
            git.cwd / name
            for name in edited
            if not name.startswith(f"{checkout.prefix}fab/changes")
        ),
        *(shared / "HEAD", shared / "config", *shared.glob("hooks/*")),
        *(Path.home() / name for name in _SHELL_FILES),
    ]
    return {
        "refs": refs,
        "managed": managed,
        "stash": dict.fromkeys(stash, "entry"),
        "files": {str(path): _describe_file(path) for path in paths},
    }


def _describe_file(path: Path) -> str:
    with suppress(OSError):
        return f"{path.lstat().st_size} {path.lstat().st_mtime_ns}"
    return "absent"


def _is_landing(git: Git, old: str, new: str) -> bool:
    """Return True if `new` only adds final commits of changes to `old`."""
    if not (old and new and git.is_ancestor(old, new)):
        return False
    others = ("--no-merges", "--invert-grep", "--grep=^Fab-Change: ", f"{old}..{new}")
    # The checkpoints of a change in progress have the trailer too.
    checkpoints = (f"--points-at={new}", f"{_CHANGE_REFS}*/checkpoints/apply-*")
    return not (git("rev-list", *others) or git("for-each-ref", *checkpoints))
