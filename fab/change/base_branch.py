"""The branch that a change is based on: its `base_branch`, or else the repository's default."""

from contextlib import suppress
from pathlib import Path

from supervisor.errors import FabError
from supervisor.git import Git

_ORIGIN = "refs/remotes/origin/"


def list_upstreams(directory: Path, base_branch: str = "") -> list[str]:
    """Return the refs to compare a change with that exist, in order of precedence.

    They are origin's `base_branch`, the target of origin/HEAD, origin/main and origin/master.
    """
    refs = _read_origin_refs(directory, base_branch, "HEAD", "main", "master")
    return list(dict.fromkeys(refs.values()))


def resolve_base_branch(directory: Path, base_branch: str = "") -> str:
    """Return `base_branch` if origin has it, or else the name of the default branch."""
    from fab.github_client import GitHubClient

    refs = _read_origin_refs(directory, base_branch, "HEAD", "main")
    if ref := refs.get(base_branch) or refs.get("HEAD"):
        return ref.removeprefix(_ORIGIN)
    with suppress(FabError):
        query = ("--json", "defaultBranchRef", "-q", ".defaultBranchRef.name")
        if name := GitHubClient(directory).view_repository(*query, timeout_s=10).strip():
            return name
    return "main" if "main" in refs else "master"


def _read_origin_refs(directory: Path, *names: str) -> dict[str, str]:
    """Map each of `names` that origin has, in order, to its ref, following a symbolic one."""
    patterns = [_ORIGIN + name for name in names if name]
    output = Git(directory).try_run("for-each-ref", "--format=%(refname) %(symref)", *patterns)
    targets = dict(line.partition(" ")[::2] for line in (output or "").splitlines())
    return {n: targets[_ORIGIN + n] or _ORIGIN + n for n in names if _ORIGIN + n in targets}
