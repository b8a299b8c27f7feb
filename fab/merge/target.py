"""The local branch that changes land on."""

from fab.config.cascade import Config
from fab.project import Project
from supervisor.errors import FabError
from supervisor.git import Git

_ORIGIN = "refs/remotes/origin/"
_REMEDY = "name the branch with `fab config set run.base_branch NAME`"


def get_target_branch(project: Project, config: Config) -> str:
    """Return `run.base_branch`, or else the repository's default branch.

    The branch that happens to be checked out is never a reason to choose it.
    """
    git = Git(project.root)
    listed = git("for-each-ref", "--format=%(refname)", "refs/heads").splitlines()
    branches = {ref.removeprefix("refs/heads/") for ref in listed}
    if configured := config.get("run.base_branch"):
        if configured not in branches:
            raise FabError(f'run.base_branch: there is no local branch "{configured}"; create it')
        return str(configured)
    if remote := git.try_run("rev-parse", "-q", "--symbolic-full-name", "refs/remotes/origin/HEAD"):
        name = remote.removeprefix(_ORIGIN)
        if name in branches:
            return name
        if name != "HEAD":
            raise FabError(
                f"origin's default branch {name} has no local branch; create it, or {_REMEDY}"
            )
    conventional = {"trunk", "develop", git.try_run("config", "init.defaultBranch") or ""}
    own = {name for name in branches if (project.changes_dir / name).is_dir()}
    for names in ({"main"}, {"master"}, conventional, branches - own):
        if len(candidates := names & branches) == 1:
            return candidates.pop()
    raise FabError(f"fab cannot tell which branch to land on; {_REMEDY}")


def find_base_ref(project: Project, branch: str, run_base: str | None, *, lands: bool) -> str:
    """Return the ref for a change's `base_branch`, or "" if that branch has been deleted.

    The ref is origin's if the revision `run_base` is. If the run `lands` on a branch that only
    origin has, the local branch is created.
    """
    git, local, remote = Git(project.root), f"refs/heads/{branch}", f"{_ORIGIN}{branch}"
    refs = (remote,) if (run_base or "").startswith(_ORIGIN) else (local, remote)
    found = next(filter(git.resolve_commit, refs), "")
    if lands and found == remote:
        git("branch", "-q", "--track", "--", branch, remote)
        return local
    return found
