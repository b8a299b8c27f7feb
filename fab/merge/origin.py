"""Keeping a change's branch on `origin` equal to its one commit, without losing others' commits."""

from dataclasses import dataclass

from fab.execution.checkpoints import save_checkpoint
from fab.execution.context import ChangeContext
from fab.project import Project
from fab.run_state.model import Stop, StopCode, StoppedError
from fab.run_state.transitions import ChangeReopened
from fab.worktrees.managed import Worktree
from fab.worktrees.merging import follow_base, merge_work
from fab.worktrees.saved_work import format_recovery, save_commit
from supervisor.errors import FabError
from supervisor.git import Git, GitError
from supervisor.text import truncate_line


@dataclass(frozen=True)
class Origin:
    """The remote that pull requests are made in. `default_branch` is their base. Methods block."""

    project: Project
    default_branch: str = ""

    @property
    def git(self) -> Git:
        return Git(self.project.top_level)

    @property
    def base(self) -> str:
        return get_tracking_ref(self.default_branch)

    def fetch_branch(self, branch: str) -> str | None:
        """Return the commit that origin has on `branch` now, if it has the branch."""
        refspec = f"+refs/heads/{branch}:{get_tracking_ref(branch)}"
        flags = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        try:
            self.git("fetch", "-q", *flags, "origin", refspec)
        except GitError as error:
            if "couldn't find remote ref" in str(error):
                return None
            raise
        return self.git.resolve_commit(get_tracking_ref(branch))

    def push_branch(self, branch: str, commit: str, expected: str | None) -> None:
        """Push `commit` to `branch`, by force only if origin still has `expected` there."""
        if branch == self.default_branch:
            raise FabError(f"{branch} is the default branch, which fab never pushes to")
        is_rewrite = expected and not self.git.is_ancestor(expected, commit)
        lease = [f"--force-with-lease=refs/heads/{branch}:{expected}"] if is_rewrite else []
        self.git("push", "-q", *lease, "origin", f"{commit}:refs/heads/{branch}")


def get_tracking_ref(branch: str) -> str:
    """Return the remote-tracking ref of origin's `branch`."""
    return f"refs/remotes/origin/{branch}"


def publish_if_pushed(context: ChangeContext, tree: Worktree) -> bool:
    """Call `publish_branch` if origin has an earlier version of the branch."""
    origin, pushed = (
        Origin(tree.checkout),
        tree.repository.resolve_commit(get_tracking_ref(tree.name)),
    )
    if pushed in (None, context.state.final_commit) or not (
        remote := origin.fetch_branch(tree.name)
    ):
        return True
    return publish_branch(context, tree, origin, remote)


def publish_branch(
    context: ChangeContext, tree: Worktree, origin: Origin, remote: str | None
) -> bool:
    """Replace `remote`, origin's commit on the branch, with the change's final commit.

    Returns False if another user has pushed commits. Their edits are then in the worktree, and
    must be verified and reviewed first.
    """
    if remote and remote != context.state.final_commit and not tree.branch.has_included(remote):
        _pull_commits(context, tree, remote)
        return False
    if remote != context.state.final_commit:
        origin.push_branch(tree.name, context.state.final_commit, remote)
    return True


def _pull_commits(context: ChangeContext, tree: Worktree, remote: str) -> None:
    git, branch = tree.repository, tree.branch
    tree.snapshots.record_state_files()
    snapshot, common = tree.capture(), git("merge-base", remote, *branch.list_versions())
    merged = merge_work(git, tree.checkout, common, snapshot, remote, tree.change_directory)
    if merged.conflicts:
        reason = (
            f"commits on origin's {tree.name} conflict with it in "
            f"{truncate_line(', '.join(merged.conflicts), 120)}; "
            f"run `git merge {remote[:12]}` in its worktree and commit"
        )
        raise StoppedError(Stop(code=StopCode.LANDING, reason=reason, path=str(tree.project.root)))
    span = (remote, f"^{common}", f"^{context.upstream}")
    authors = git("log", "--no-merges", "--format=%an <%ae>", *span, "--").splitlines()
    context.commit_transition(ChangeReopened(tuple(authors)))
    ref = save_commit(tree, remote)
    tree.write_tree(snapshot, merged.tree)
    follow_base(tree, remote, merged.tree, context.upstream)
    branch.move(remote)
    save_checkpoint(context, tree, merged.tree, "origin")
    context.emit_event(
        "notice", f"took in commits from origin, and kept them as {format_recovery(ref)}"
    )
