"""`fab report`, `fab diff` and `fab clean` on changes before and after landing and archiving."""

import shutil

import pytest

from fab.project import Project

pytestmark = pytest.mark.slow

APPLY_SCRIPT = """
make_edits; mkdir -p tests; echo check >"tests/test_$id.sh"
printf '\\n## Decisions\\n\\n- Use tabs,\\n  not <b>spaces</b>\\n' >>"$dir/plan.md"
write_success; echo '{"type":"result","total_cost_usd":0.25}'
"""


def get_name(change_id):
    return f"260101-{change_id}-add-thing"


@pytest.mark.parametrize("pin", ["2.20.10", "2.35.3"])
def test_summary_and_diff_survive_landing_and_archiving(repo, agent, pin):
    repo.write_file("fab/.fab-version", f"{pin}\n")
    repo.add_change("aa11")
    repo.commit_all()
    agent.set_script("aa11.apply", APPLY_SCRIPT)
    agent.set_script(
        "aa11.review", "make_edits; write_success 'findings: {should_fix: [rename it]}'"
    )
    assert "fab run aa11" in repo.run_fab("diff", "aa11", code=1).stderr
    repo.run_fab("run", "aa11")
    worktree = Project(repo.root).find_worktree(get_name("aa11")).root
    (worktree / "src/unreviewed.txt").write_text("later")
    patch = repo.get_output("diff", "aa11")
    assert "+turn 1" in patch
    assert "unreviewed" not in patch and "fab/changes" not in patch
    assert repo.get_json("clean", "--yes") == []
    (worktree / "src/unreviewed.txt").unlink()

    repo.run_fab("run", "aa11", "--land")
    refs = repo.run_git("for-each-ref")
    assert f"would remove branch {get_name('aa11')}" in repo.get_output("clean")
    assert repo.run_git("for-each-ref") == refs
    assert all(item["removed"] for item in repo.get_json("clean", "--yes"))
    assert repo.run_git("branch", "--format=%(refname:short)") == "main"
    assert not (repo.root / "fab/changes" / get_name("aa11")).exists()
    assert not (repo.root / ".fab-dispatch/aa11").exists()
    assert (repo.root / "fab/changes/archive.jsonl").exists() == (pin == "2.35.3")

    (summary,) = repo.get_json("report")["changes"]
    expected = {
        "state": "landed",
        "is_archived": True,
        "commit": repo.run_git("rev-parse", "main"),
        "summary": "hydrate of aa11",
        "diffstat": "2 files changed, +2 -0",
        "decisions": ["Use tabs, not <b>spaces</b>"],
        "should_fix": ["rename it"],
        "test_changes": ["tests/test_aa11.sh: added"],
        "cost_usd": 0.25,
    }
    assert {key: summary[key] for key in expected} == expected
    assert "rename it" in repo.get_output("report").split("\n## ")[1]
    html = repo.get_output("report", "--html", "/dev/stdout")
    assert "not &lt;b&gt;spaces" in html.split("<h2>")[1]
    shutil.rmtree(repo.root / ".fab-run")
    assert repo.get_output("diff", "aa11") == patch
    assert repo.get_output("clean") == "Nothing to clean."


def test_clean_keeps_what_exists_nowhere_else(repo, agent):
    change_ids = ("aa11", "bb22", "cc33", "dd44")
    for change_id in change_ids:
        repo.add_change(change_id)
    repo.write_file(".gitignore", ".fab-*\n*.lock\nnotes.py\n")
    repo.commit_all()
    repo.run_fab("run", "--all")
    trees = {key: Project(repo.root).find_worktree(get_name(key)).root for key in change_ids}
    for change_id in change_ids[:3]:
        repo.run_git("cherry-pick", "-x", get_name(change_id))
    (trees["aa11"] / "notes.py").write_text("ignored")
    (trees["bb22"] / "src/bb22.txt").write_text("uncommitted")
    repo.run_git("worktree", "remove", "--force", trees["cc33"])
    extra_commit = repo.run_git("commit-tree", "main:", "-p", get_name("cc33"), "-m", "Extra")
    repo.run_git("update-ref", f"refs/heads/{get_name('cc33')}", extra_commit)
    repo.run_git("update-ref", "refs/fab/saved/x/unique", extra_commit)
    repo.run_git("update-ref", "refs/fab/saved/x/duplicate", "main")
    saved = repo.worktree_root / ".fab-saved"
    repo.write_file(saved / "unique/src/aa11.txt", "other")
    repo.write_file(saved / "duplicate/src/aa11.txt", "turn 1\n")
    repo.write_file(".fab-run/run-1.log", "aa11: landed")
    repo.write_file(".fab-run/run-2.log", "dd44: reached hydrate")

    items = repo.get_json("clean", "--yes")

    assert [key for key, tree in trees.items() if tree.exists()] == ["bb22", "dd44"]
    branches = repo.run_git("branch", "--format=%(refname:short)").split()
    assert branches == [*map(get_name, change_ids[1:]), "main"]
    (backup,) = (item for item in items if (item["kind"], item["change"]) == ("saved", "aa11"))
    assert repo.run_git("show", f"{backup['target']}:notes.py") == "ignored"
    remaining = repo.run_git("for-each-ref", "--format=%(refname)", "refs/fab/saved/x")
    assert remaining == "refs/fab/saved/x/unique"
    assert [path.name for path in saved.iterdir()] == ["unique"]
    assert [path.name for path in repo.root.glob(".fab-run/run-*.log")] == ["run-2.log"]
    assert [path.name for path in sorted(repo.root.glob("fab/changes/26*"))] == [
        get_name("bb22"),
        get_name("dd44"),
    ]
    assert repo.get_json("diff", "aa11")["state"] == "landed"
