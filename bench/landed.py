"""Checks on the history that `fab run --land` leaves on main."""

from collections import Counter


def count_landed_commits(sandbox, base_sha):
    """Count main's commits after `base_sha` by `Fab-Change` trailer, which is "" if absent."""
    trailer = "%(trailers:key=Fab-Change,valueonly,separator=%x2C)"
    lines = sandbox.run_git("log", f"--format=:{trailer}", f"{base_sha}..main").splitlines()
    return Counter(line.removeprefix(":") for line in lines)


def find_history_errors(sandbox, base_sha, change_ids):
    """Yield each violation of: one commit for each change, no other commit, and no merge."""
    commit_counts = count_landed_commits(sandbox, base_sha)
    for change_id in change_ids:
        if (commit_count := commit_counts.pop(change_id, 0)) != 1:
            yield f"{change_id} has {commit_count} commits, expected 1"
    if commit_counts:
        yield f"{commit_counts.total()} commits have no Fab-Change trailer that names one change"
    if merge_shas := sandbox.run_git("rev-list", "--merges", f"{base_sha}..main").split():
        yield f"{len(merge_shas)} merge commits, expected 0"
