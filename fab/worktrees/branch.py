"""The branch of a change, which is always its base plus one commit, and its refs in `refs/fab/`.

| Ref below `refs/fab/changes/NAME/` | Names |
|---|---|
| `base` | The parent of the change's commit |
| `head` | The commit that fab last put on the branch |
| `final` | The commit that reached the run's target |
| `checkpoints/LABEL` | The commit after each attempt |
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from fab.project import get_common_git_dir
from fab.worktrees.git_recovery import run_past_stale_locks
from supervisor.git import Git

# The checkpoint of the change's directory as it was first copied from the checkout.
INTAKE_CHECKPOINT = "intake"
_PREFIX = "refs/fab/changes"


class ChangeBranch:
    """The branch `name` in the repository of `git`. Methods block."""

    def __init__(self, git: Git, name: str) -> None:
        self.git, self.name = git, name
        self.ref, self._prefix = f"refs/heads/{name}", f"{_PREFIX}/{name}/"
        # The last checkpoint that this object committed, by its tree, parent and message.
        self.last_checkpoint: dict[tuple[str, str, str], str] = {}

    @cached_property
    def _refs(self) -> dict[str, str]:
        """Only the run that has claimed the change writes these, so they are read once."""
        rows = self.git("for-each-ref", "--format=%(objectname) %(refname)", self._prefix)
        pairs = (row.split(" ", 1) for row in rows.splitlines())
        return {ref.removeprefix(self._prefix): commit for commit, ref in pairs}

    @property
    def base(self) -> str:
        """Empty for a branch that this release of fab has not worked on."""
        return self._refs.get("base", "")

    @property
    def head(self) -> str:
        return self._refs.get("head", "")

    @property
    def final(self) -> str:
        return self._refs.get("final", "")

    def get_checkpoint(self, label: str) -> str:
        """Return the commit of the checkpoint `label`, or an empty string if there is none."""
        return self._refs.get(f"checkpoints/{label}", "")

    def get_tip(self) -> str | None:
        """Return the commit that the branch names now, or None if there is no such branch."""
        # A loose ref takes precedence over a packed one, so the usual case needs no subprocess.
        if "_refs" in vars(self) and self.head:
            with suppress(OSError):
                loose_ref = (get_common_git_dir(self.git.cwd) / self.ref).read_bytes()
                if loose_ref == f"{self.head}\n".encode():
                    return self.head
        return self.git.resolve_commit(self.ref)

    def has_moved(self) -> bool:
        """Return True if somebody other than fab has moved or deleted the branch."""
        return self.get_tip() != self.head

    def create(self, base: str, head: str) -> None:
        """Create the branch at `head`, and delete any refs that an earlier branch left."""
        self._update_refs(dict.fromkeys(self._refs, "") | {"base": base, "head": head}, head)

    def set_base(self, base: str) -> None:
        """Make `base` the parent of the change's later commits."""
        self._update_refs({"base": base})

    def set_refs(self, refs: Mapping[str, str]) -> None:
        """Set several of the refs in the table above, by name."""
        self._update_refs(refs)

    def move(self, commit: str, *, checkpoint: str = "", final: str | None = None) -> None:
        """Move the branch to `commit`. Also record it as a `checkpoint`, or set the `final` ref."""
        refs = {"head": commit}
        refs |= {f"checkpoints/{checkpoint}": commit} if checkpoint else {}
        refs |= {} if final is None else {"final": final}
        self._update_refs(refs, commit)

    def release(self, commit: str) -> None:
        """Delete fab's refs, and move the branch to `commit`. An empty `commit` deletes it."""
        self._update_refs(dict.fromkeys(self._refs, ""), commit)

    def list_versions(self) -> list[str]:
        """Return the commits that the branch names or has named."""
        earlier = self.git("rev-list", "--walk-reflogs", self.ref, "--").split()
        return list(dict.fromkeys([self.head, *earlier]))

    def has_included(self, commit: str) -> bool:
        """Return True if `commit` is in the history of the branch, now or before a rewrite."""
        excluded = "".join(f"^{each}\n" for each in self.list_versions())
        return not self.git("rev-list", "-1", "--stdin", commit, stdin=excluded)

    def _update_refs(self, refs: Mapping[str, str], tip: str | None = None) -> None:
        """Set or, for an empty value, delete `refs` and the branch, in one transaction."""
        changed = {name: new for name, new in refs.items() if new != self._refs.get(name, "")}
        updates = {self._prefix + name: commit for name, commit in changed.items()}
        updates |= {} if tip is None else {self.ref: tip}
        commands = "".join(
            f"update {ref} {commit}\n" if commit else f"delete {ref}\n"
            for ref, commit in updates.items()
        )
        if commands:
            git = Git(self.git.cwd, (*self.git.settings, "core.logAllRefUpdates=true"))
            run_past_stale_locks(git, "update-ref", "-m", "fab", "--stdin", stdin=commands)
        self._refs = {name: commit for name, commit in (self._refs | changed).items() if commit}
