from itertools import pairwise

import pytest

from tests.support.sandbox import is_process_alive

APPEND_SCRIPT = "make_edits; echo $id >> shared.txt; write_success"
MEMORY_SCRIPT = r"""mkdir -p docs/memory/core
printf -- '---\ndescription: "about it"\n---\n# Topic\n' > docs/memory/core/$id.md
fab memory-index; write_success"""
RESOLVE_SCRIPT = "grep -v '^[<=>]' shared.txt > $prompt.s; cp $prompt.s shared.txt; write_success"


def add_dependency_chain(project, *ids):
    for dependency, change in pairwise(ids):
        project.add_changes(change, extra=f"depends_on: [{dependency}]\n")


def test_four_dependent_changes_that_append_to_one_file_all_land(repo, project, agent):
    add_dependency_chain(project, "ab12", "aa02", "aa03", "aa04")
    agent.set_script("any.apply", APPEND_SCRIPT)
    project.run("--all", "--land")
    assert repo.read_file("shared.txt").split() == ["ab12", "aa02", "aa03", "aa04"]
    assert repo.run_git("status", "--porcelain") == ""
    assert len(repo.run_git("worktree", "list").splitlines()) == 1
    assert set(project.list_stages().values()) == {"review-pr:skipped"}
    assert repo.get_output("dispatch", "status", "aa04", "apply") == "done"


def test_a_dependent_starts_from_all_its_dependencies_work_and_nothing_is_merged(repo, project):
    project.add_changes("cd34")
    project.add_changes("ef56", extra="depends_on: [ab12, cd34]\n")
    assert "`fab run ab12` first" in project.run_until_stopped("ef56", change="ef56")["reason"]
    project.run("--all")
    assert sorted(p.name for p in (project.get_worktree_path("ef56") / "src").iterdir()) == [
        *("ab12.txt", "cd34.txt", "ef56.txt")
    ]
    assert not (repo.root / "src").exists()


def test_failure_blocks_only_dependents(project, agent):
    add_dependency_chain(project, "ab12", "aa02", "aa03")
    project.add_changes("zz99")
    agent.set_script("ab12.apply", "write_result 'status: failure'")
    assert project.run_until_stopped("--all", change="aa03")["why"] == "dependency"
    assert sorted({invocation.split()[0] for invocation in agent.list_invocations()}) == [
        "ab12",
        "zz99",
    ]


@pytest.mark.parametrize(
    ("dependency", "expected_text"), [("nope", "which is no change"), ("ef56", "each other")]
)
def test_unknown_ids_and_cycles_are_refused_before_anything_starts(
    repo, project, dependency, expected_text
):
    project.add_changes("cd34", extra=f"depends_on: [{dependency}]\n")
    project.add_changes("ef56", extra="depends_on: [cd34]\n")
    assert expected_text in repo.run_fab("run", "--all", code=1).stderr
    assert not repo.worktree_root.exists()


def test_memory_indexes_are_regenerated_not_merged(repo, project, agent):
    project.add_changes("cd34")
    agent.set_script("any.hydrate", MEMORY_SCRIPT)
    project.run("--all")
    project.run("--all", "--land")
    assert len(agent.list_invocations()) == 6
    index = repo.read_file("docs/memory/core/index.md")
    assert "ab12.md" in index
    assert "cd34.md" in index
    assert "<<<<" not in index
    repo.run_fab("memory-index", "--check")


def test_conflict_causes_one_rework_and_another_review(repo, project, agent):
    project.add_changes("cd34")
    agent.set_script("any.apply", APPEND_SCRIPT)
    agent.set_script("cd34.apply.2", "write_success")
    agent.set_script("cd34.apply.3", RESOLVE_SCRIPT)
    project.run("--all")
    project.run("--all", "--land", "--jobs", "1")
    assert "shared.txt" in agent.read_prompt("cd34.apply.2")
    assert "still hold conflict markers" in agent.read_prompt("cd34.apply.3")
    assert agent.list_invocations("cd34")[3:] == ["apply", "apply", "review"]
    assert sorted(repo.read_file("shared.txt").split()) == ["ab12", "cd34"]


def test_conflict_with_newer_tip_is_not_charged(repo, project, agent):
    agent.set_script("ab12.apply.1", APPEND_SCRIPT)
    agent.set_script("ab12.apply.2", f"wait_barrier it; {RESOLVE_SCRIPT}")
    project.run("ab12")
    repo.write_file("shared.txt", "mine\n")
    repo.commit_all()
    run = project.spawn_run("ab12", "--land")
    agent.wait_for_invocation("ab12 apply", 2)
    repo.write_file("shared.txt", "mine again\n")
    repo.commit_all()
    agent.set_script("ab12.apply.3", RESOLVE_SCRIPT)
    agent.release_barrier("it")
    assert run.wait() == 0
    assert "conflicts" not in project.read_run_state()
    assert {"ab12", "mine again"} <= set(repo.read_file("shared.txt").splitlines())


def test_the_merged_tree_is_verified_before_it_lands(repo, project, agent):
    agent.write_config(run={"verify": ["[ ! -e rule ] || [ ! -e src ] || [ -e obeyed ]"]})
    repo.commit_all()
    project.run("ab12")
    repo.write_file("rule", "")
    repo.commit_all()
    agent.set_script("ab12.apply.2", "touch obeyed; write_success")
    project.run("ab12", "--land")
    assert (repo.root / "obeyed").exists()


def test_landing_targets_default_branch_without_commits_of_current_branch(repo, project):
    repo.run_git("switch", "-q", "-c", "mine")
    repo.write_file("mine.txt", "committed")
    repo.commit_all()
    repo.write_file("mine.txt", "edited")
    project.run("ab12", "--land")
    landed = repo.run_git("ls-tree", "-r", "--name-only", "main").split()
    assert ("src/ab12.txt" in landed, "mine.txt" in landed) == (True, False)
    assert repo.run_git("status", "--porcelain") == " M mine.txt"


def test_uncommitted_change_directory_lands(repo, project):
    repo.add_change("cd34", "do-cd34")
    project.run("cd34", "--land")
    assert repo.run_git("status", "--porcelain") == ""
    assert "cd34" not in repo.read_file(".git/info/exclude")


@pytest.mark.parametrize("move", ["switch -q -c wandering", "switch -q --detach"])
def test_reviewed_work_lands_after_worker_switches_branch(repo, project, agent, move):
    commit = "git add -A; git -c user.name=a -c user.email=a@b commit -qm mine"
    agent.set_script("ab12.apply", f"git {move}; make_edits; {commit}; write_success")
    project.run("ab12", "--land")
    assert repo.read_file("src/ab12.txt") == "turn 1\n"


def test_a_worktree_in_which_a_process_runs_is_kept(repo, project):
    project.run("ab12")
    process = repo.spawn("sleep", "600", cwd=project.get_worktree_path())
    events = project.run("ab12", "--land")
    assert ["was kept" in event["message"] for event in events if event["event"] == "warning"] == [
        True
    ]
    assert (
        (repo.root / "src").exists()
        and project.get_worktree_path().exists()
        and is_process_alive(process.pid)
    )


def test_conflicting_untracked_file_is_reported_and_kept(repo, project):
    user_file = repo.write_file("src/ab12.txt", "mine\n")
    assert (
        "overwrite your uncommitted src/ab12.txt; move"
        in project.run_until_stopped("ab12", "--land")["reason"]
    )
    assert user_file.read_text() == "mine\n"
    user_file.unlink()
    project.run("ab12", "--land")
    assert user_file.read_text() == "turn 1\n"
