"""`fab add` and the stages that follow it, through real processes."""

import json

import pytest

from tests.support.changes import ASSUMPTIONS_HEADER, format_assumption_row
from tests.support.mock_github import MockGitHub
from tests.support.sandbox import wait_until
from tests.support.scripted_agent import ScriptedAgent

pytestmark = pytest.mark.slow


def format_intake_script(rating=90, question="None"):
    """Return a shell snippet that writes an intake whose one assumption has `rating`."""
    text = f"# Intake: Title of $id\n\n## Open Questions\n\n- {question}\n\n{ASSUMPTIONS_HEADER}"
    return f'cat >"$dir/intake.md" <<END\n{text}{format_assumption_row(rating)}END\n'


@pytest.fixture
def agent(repo):
    scripted_agent = ScriptedAgent(repo)
    scripted_agent.set_script("any.intake", f"{format_intake_script()}write_success")
    repo.commit_all()
    return scripted_agent


def add_changes(repo, *args, **options):
    return [each["id"] for each in repo.get_json("add", *args, "--json", **options)]


def test_no_source_is_added_twice(repo):
    repo.write_file("fab/backlog.md", "- [ ] [ab12] Sort the list\n- [x] [cd34] Done\n")
    repo.write_file("todo.md", "\ufeff# Plans\r\n- [ ] Export as CSV\r\n- export as csv.\r\n")
    assert repo.get_output("add", "--from", "todo.md", "--backlog").endswith("--all --land")
    change_ids = add_changes(repo, "--from", "-", "ab12", stdin="1. Export as CSV\n")
    assert change_ids[0] == "ab12" and len(repo.get_output("change", "list").splitlines()) == 2
    name = repo.get_output("resolve", change_ids[1], "--folder")
    repo.run_fab("change", "rename", "--folder", name, "--slug", "other-name")
    repo.commit_all()
    repo.run_fab("change", "archive", change_ids[1])
    results = repo.get_json("add", "Export as CSV", "--from", "fab/backlog.md", "--json")
    assert [(r["created"], r["archived"]) for r in results] == [(False, True), (False, False)]
    for args in ([], ["Export", "as", "CSV"], ["x", "--size", "big"], ["--label", "ready"]):
        repo.run_fab("add", *args, code=2)
    assert "empty" in repo.run_fab("add", " ", code=1).stderr


def test_sentences_land_by_their_size_and_dependencies(repo, agent):
    provider = {
        "headless_command": "scripted {model}",
        "profiles": {"default": {"model": "large"}, "fast": {"model": "small"}},
    }
    agent.write_config(provider)
    repo.commit_all()
    (patch_id,) = add_changes(repo, "Fix the $(touch marker) typo", "--size", "patch")
    (deep_id,) = add_changes(repo, "Add a cache")
    agent.set_script(f"{patch_id}.intake.1", "write_success")
    agent.set_script(
        f"{patch_id}.intake.2",
        f"{format_intake_script()}echo x >stray.txt\n"
        f"write_success 'size: deep' 'change_type: docs' 'depends_on: [{deep_id}, zz99]'",
    )
    agent.set_script(f"{deep_id}.intake", f"{format_intake_script()}write_success 'size: deep'")
    agent.set_script(
        f"{patch_id}.apply",
        f'test -e src/{deep_id}.txt -a "$1" = small && make_edits && write_success',
    )
    output = repo.get_output("run", "--all", "--land")
    assert "a proposed dependency was ignored" in output
    assert agent.list_invocations(patch_id) == ["intake", "intake", "apply", "review"]
    assert agent.list_invocations(deep_id) == ["intake", "apply", "review", "hydrate"]
    prompt = agent.read_prompt(f"{patch_id}.intake.2")
    assert "> Fix the $(touch marker) typo" in prompt and f"{deep_id}  Add a cache" in prompt
    assert "intake.md was not written" in prompt
    assert "minimal plan" in agent.read_prompt(f"{patch_id}.apply.1")
    assert "Research first" in agent.read_prompt(f"{deep_id}.apply.1")
    assert repo.run_git("log", "-1", "--format=%s") == f"docs: Title of {patch_id} ({patch_id})"
    assert repo.run_git("status", "--porcelain") == "" and not (repo.root / "stray.txt").exists()
    progress = repo.get_json("status", "progress-map", patch_id, "--json")
    assert "skipped" in json.dumps(progress)


def test_longest_chain_starts_first_and_apply_has_a_current_base(repo, agent):
    log_path = repo.write_file(repo.home / ".cache/order.log", "")
    log_command = 'echo "{}" >>~/.cache/order.log'.format
    agent.write_config(run={"setup": log_command("setup")})
    repo.commit_all()
    single_id, dependent_id, root_id = sorted(add_changes(repo, "Add A", "Add B", "Add C"))
    intake = f"{log_command('intake')}\n{format_intake_script()}write_success 'size: patch'"
    agent.set_script("any.intake", intake)
    agent.set_script(f"{dependent_id}.intake", f"{intake} 'depends_on: [{root_id}]'")
    agent.set_script("any.apply", f"{log_command('apply $id')}; make_edits; write_success")
    repo.run_fab("run", "--all", "--until", "intake", "--jobs", "1")
    assert log_path.read_text() == "intake\n" * 3
    repo.write_file("later.txt", "Committed after the intakes.\n")
    repo.run_git("add", "later.txt")
    repo.run_git("commit", "-m", "Add a file")
    (late_id,) = add_changes(repo, "Add D")
    agent.set_script(f"{single_id}.apply", "test -e later.txt && make_edits && write_success")
    repo.run_fab("run", "--all", "--land", "--jobs", "1")
    lines = log_path.read_text().splitlines()[3:]
    assert lines[:3] == ["setup", f"apply {root_id}", "intake"] and f"apply {late_id}" in lines


@pytest.mark.parametrize(
    "flags", [["--land"], pytest.param(["--in-place"], marks=pytest.mark.slow)]
)
def test_vague_request_becomes_one_question(repo, agent, flags):
    (change_id,) = add_changes(repo, "Make it better")
    agent.set_script(
        f"{change_id}.intake.1", f"{format_intake_script(5, 'Which page?')}write_success"
    )
    for _ in range(2):
        repo.run_fab("run", "--all", *flags, code=1)
    questions = repo.get_json("pause", "list", "--json")
    assert [(each["stage"], each["question"]) for each in questions] == [("intake", "Which page?")]
    repo.run_fab("pause", "resolve", change_id, "--answer", "The login page")
    repo.run_fab("run", "--all", *flags)
    assert agent.list_invocations(change_id) == ["intake", "intake", "apply", "review", "hydrate"]
    assert "The login page" in agent.read_prompt(f"{change_id}.intake.2")


def test_intake_can_be_edited_before_apply(repo, agent):
    (change_id,) = add_changes(repo, "Export as CSV")
    repo.run_fab("run", "--all", "--until", "intake")
    (path,) = repo.root.glob("fab/changes/*/intake.md")
    path.write_text(path.read_text().replace("Title of", "Edited title of"))
    repo.run_fab("run", "--all", "--land")
    assert agent.list_invocations(change_id) == ["intake", "apply", "review", "hydrate"]
    assert "Edited title" in repo.run_git("log", "-1", "--format=%s")


def test_issues_are_paged_polled_and_closed(repo, agent):
    github = MockGitHub(repo)
    try:
        issues = [
            {"number": n, "title": "A pull", "pull_request": {"url": "u"}} for n in range(100)
        ]
        issue = {"number": 101, "title": "Export `id`", "body": "As CSV", "comments": 101}
        github.collections["/issues"] = [*issues, issue]
        github.collections["/101/comments"] = [{"body": f"Remark {n}"} for n in range(101)]
        (first_id,) = add_changes(repo, "--github", "--label", "ready now", "--size", "patch")
        assert "labels=ready+now" in github.collection_requests[0]
        github.collections["/issues"] = [issue, {"number": 102, "title": "Sort", "comments": 0}]
        github.failures = [(503, "Unavailable")]
        args = ("run", "--watch", "--label", "ready", "--land")
        process = repo.spawn("fab", *args, env={"FAB_RUN_LABEL_INTERVAL": "1"})
        wait_until(lambda: repo.run_git("log", "--format=%b", "main").count("Closes #") == 2, 90)
        assert process.poll() is None and not github.failures
        assert "Closes #101" in repo.run_git("log", "--format=%b", f"--grep={first_id}")
        assert "Remark 100" in agent.read_prompt(f"{first_id}.intake.1")
        assert "The live run takes it up" in repo.get_output("add", "One more change")
    finally:
        github.close()


def test_run_takes_up_a_draft_of_batch_new(repo, agent):
    repo.write_file("fab/backlog.md", "- [ ] [ab12] Sort the list\n")
    repo.commit_all()
    worktree = repo.worktree_root / "ab12"
    repo.run_git("worktree", "add", "-q", worktree)
    name = repo.get_output("change", "new", "--slug", "sort-list", cwd=worktree)
    repo.run_git("switch", "-c", name, cwd=worktree)
    intake = f"# Intake: Sort\n\n{ASSUMPTIONS_HEADER}{format_assumption_row(90)}"
    repo.write_file(worktree / "fab/changes" / name / "intake.md", intake)
    repo.run_fab("run", "ab12", "--land")
    assert agent.list_invocations("ab12") == ["apply", "review", "hydrate"]


def test_patch_with_candidates_opens_a_pull_request_that_closes_its_issue(repo, agent):
    github = MockGitHub(repo)
    try:
        github.collections["/issues"] = [{"number": 7, "title": "Sort the list", "comments": 0}]
        (change_id,) = add_changes(repo, "--github", "--size", "patch")
        repo.run_fab("run", change_id, "--until", "ship", "--best-of", "2")
        invocations = agent.list_invocations(change_id)
        assert invocations.count("apply") == 2 and "hydrate" not in invocations
        assert github.pulls[0].body.rstrip().endswith("Closes #7")
    finally:
        github.close()
