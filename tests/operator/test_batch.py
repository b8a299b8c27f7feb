import os
import pty

from tests.support.sandbox import wait_until

AGENT = 'for last; do :; done; printf "%s|%s\\n" "$PWD" "$last" >> "$HOME/seen"'
BACKLOG = """\
- [ ] [ab12] 2026-01-01: Quote 'it' $(touch pwned);
  and #{go} on
- [x] [cd34] 2026-01-01: Done
- [ ] [ef56]
"""


def read_opened_windows(sandbox, count):
    path = sandbox.home / "seen"
    wait_until(lambda: path.exists() and len(path.read_text().splitlines()) == count)
    return sorted(line.split("|") for line in path.read_text().splitlines())


def test_new_opens_a_worktree_with_skills_for_each_item(repo, tmux_server):
    repo.write_script("claude", AGENT)
    repo.write_file("fab/backlog.md", BACKLOG)
    assert repo.get_output("batch", "new").startswith(
        "Pending backlog items:\n\n  [ab12] Quote 'it'"
    )
    assert "not inside a tmux session" in repo.run_fab("batch", "new", "ab12", code=1).stderr
    result = repo.run_fab("batch", "new", "ab12", "AB12", "ef56", "zzzz", env=tmux_server.env)
    assert "[ef56] has empty content" in result.stderr and "[zzzz] not found" in result.stderr
    tree = repo.worktree_root / "ab12"
    assert read_opened_windows(repo, 1) == [
        [str(tree), "/fab-new Quote 'it' $(touch pwned); and #{go} on"]
    ]
    assert (tree / ".claude/skills/fab-new/SKILL.md").exists()
    assert repo.run_git("status", "--porcelain", cwd=tree) == ""
    repeated = repo.run_fab("batch", "new", "--all", env=tmux_server.env, code=1)
    assert "1 of 2 item(s) failed to launch" in repeated.stderr


def test_eight_worktrees_can_be_created_concurrently(repo, tmux_server):
    repo.write_script("claude", AGENT)
    names = [repo.add_change(f"c00{n}").name for n in range(8)]
    children = [repo.spawn("fab", "batch", "switch", "-q", n, env=tmux_server.env) for n in names]
    assert [child.communicate() for child in children] == [("", "")] * 8
    trees = [repo.worktree_root / name for name in names]
    assert read_opened_windows(repo, 8) == [
        [str(tree), f"/fab-switch {tree.name}"] for tree in trees
    ]
    assert all((tree / f"fab/changes/{tree.name}/intake.md").exists() for tree in trees)
    assert repo.run_git("branch", "--format=%(refname:short)").split() == [*names, "main"]


def test_switch_checks_out_a_branch_that_only_origin_has(repo, tmux_server):
    repo.write_script("claude", AGENT)
    name = repo.add_change().name
    repo.commit_all()
    repo.run_git("clone", "-q", ".", "../origin")
    repo.run_git("remote", "add", "origin", "../origin")
    repo.run_git("checkout", "-q", "-b", name, cwd=repo.base / "origin")
    repo.commit_all("Theirs", cwd=repo.base / "origin")
    repo.write_script("wt", 'echo "$@" > "$HOME/wt"; echo no room >&2; exit 1')
    assert "no room" in repo.run_fab("batch", "switch", "ab12", env=tmux_server.env).stderr
    prompted = f"create --non-interactive --reuse --worktree-name {name} --checkout {name}\n"
    assert repo.read_file(repo.home / "wt") == prompted
    (repo.bin / "wt").unlink()
    repo.run_fab("batch", "switch", "--all", env=tmux_server.env)
    assert (
        repo.run_git("log", "-1", "--format=%s", cwd=read_opened_windows(repo, 1)[0][0]) == "Theirs"
    )


def test_archive_moves_only_finished_changes_after_confirmation(repo):
    result, other, _ = (repo.add_change(c, stage=index) for c, index in _CHANGES)
    repo.write_file("fab/backlog.md", BACKLOG)
    assert "Re-run with --yes" in repo.run_fab("batch", "archive", code=1).stderr
    assert repo.get_output("batch", "archive", "--dry-run").split()[-2:] == [
        result.name,
        other.name,
    ]
    master_fd, terminal = pty.openpty()
    os.write(master_fd, b"\n")
    prompted = repo.spawn("fab", "batch", "archive", stdin=terminal).communicate()[0]
    os.close(master_fd), os.close(terminal)
    assert prompted.endswith("Archive these 2? [y/N] Aborted; nothing archived.\n")
    assert repo.get_output("batch", "archive", "ab12", "ab12", "ef56").split("\n") == [
        f"  {result.name} — archived (backlog marked done)",
        "",
        "Archived 1, skipped 0, failed 0.",
    ]
    assert "already archived, skipping" in repo.get_output("batch", "archive", "ab12")
    assert "No valid changes" in repo.run_fab("batch", "archive", "ef56", "nope", code=1).stderr
    repo.write_file("fab/changes/undated/.status.yaml", (other / ".status.yaml").read_text())
    failed = repo.run_fab("batch", "archive", "-y", "-q", code=1)
    assert failed.stdout == "\nArchived 1, skipped 0, failed 1.\n" and "FAILED" in failed.stderr


_CHANGES = (("ab12", "ship"), ("cd34", "review-pr"), ("ef56", "hydrate"))


def test_batch_lists_each_change_and_unlisted_directory_once(repo):
    first, second = (repo.add_change(each, stage="ship").name for each in ("ab12", "cd34"))
    repo.write_file("fab/changes/archive/250101-old1-flat-one/intake.md", "")
    repo.run_fab("batch", "archive", "--yes")
    assert repo.read_file("fab/changes/archive/index.md").splitlines()[2:] == [
        f"- **{second}** — add thing",
        f"- **{first}** — add thing",
        "- **250101-old1-flat-one** — (no description — pre-index archive)",
    ]
