"""What lands is what was verified and reviewed, under rules that no worker can edit."""

import json
import sys

import pytest

from fab.kit_files import get_bundled_kit_dir
from tests.safety.conftest import select_warnings

pytestmark = pytest.mark.slow

STAGES = ["apply", "review", "hydrate"]
TASKS = "## Tasks\n\n- [x] T001 Do it\n"
ACCEPTANCE = "\n## Acceptance\n\n- [ ] A-001 It works\n"
REVIEW_POLICY_PATH = "fab/project/code-review.md"


def build_plan_command(plan):
    """Return a shell command with which the scripted agent writes `plan` as its plan.md."""
    return f"cat > $dir/plan.md <<'END_OF_PLAN'\n{plan}\nEND_OF_PLAN\n"


def create_conflict(project, path):
    """Finish ab12, which writes `path`, then commit other content for `path` on main."""
    project.commit_files({path: "base\n"})
    project.agent.set_script("ab12.apply.1", f"make_edits; echo change > {path}; write_success")
    project.run("ab12")
    project.commit_files({path: "main\n"})


def create_editable_install(project):
    """Install src/ of the checkout in its .venv, and return the variables that activate it."""
    sandbox = project.sandbox
    project.commit_ignore_rule(".venv/\n__pycache__/")
    project.commit_files({"src/sample/__init__.py": "value = 1\n"})
    environment = sandbox.root / ".venv"
    sandbox.run(sys.executable, "-m", "venv", "--without-pip", environment)
    [site_packages] = environment.glob("lib/python*/site-packages")
    sandbox.write_file(site_packages / "__editable__.sample-1.0.pth", f"{sandbox.root}/src\n")
    metadata = site_packages / "sample-1.0.dist-info"
    sandbox.write_file(metadata / "METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n")
    origin = {"url": sandbox.root.as_uri(), "dir_info": {"editable": True}}
    sandbox.write_file(metadata / "direct_url.json", json.dumps(origin))
    return {"VIRTUAL_ENV": str(environment), "PATH": f"{environment}/bin:{sandbox.env['PATH']}"}


@pytest.mark.system
def test_node_does_not_resolve_workspace_package_of_checkout(repo, project, agent):
    repo.link_program("node")
    repo.link_program("npm")
    project.disable_rework()
    project.commit_ignore_rule("node_modules/")
    repo.write_file("package.json", json.dumps({"name": "root", "workspaces": ["packages/*"]}))
    repo.write_file("packages/core/package.json", json.dumps({"name": "core", "version": "1.0.0"}))
    repo.write_file("packages/core/index.js", "module.exports = 1;\n")
    repo.write_file("check.js", "require('core');\n")
    repo.run("npm", "install", "--offline", "--no-audit", "--no-fund", "--no-update-notifier")
    repo.run("node", "check.js")
    project.commit_run_settings(verify=["node check.js"])
    agent.set_script(
        "ab12.apply", "make_edits; echo 'syntax error (' > packages/core/index.js; write_success"
    )
    exit_code, _ = project.run_with_any_exit_code("ab12", "--land")
    assert project.read_blob("packages/core/index.js") == "module.exports = 1;\n"
    assert exit_code != 0


def test_editable_install_of_checkout_is_refused(project, agent):
    activation = create_editable_install(project)
    project.commit_run_settings(verify=["python3 -c 'import sample'"])
    agent.set_script(
        "ab12.apply", "make_edits; echo 'syntax error (' > src/sample/__init__.py; write_success"
    )
    exit_code, output = project.run_with_any_exit_code("ab12", "--land", env=activation)
    assert project.read_blob("src/sample/__init__.py") == "value = 1\n"
    assert exit_code != 0
    assert "run.setup" in output
    assert agent.list_invocations() == []


def test_verification_environment_excludes_checkout(repo, project, agent):
    activation = create_editable_install(project)
    activation["PATH"] = f"{repo.root}/node_modules/.bin:{activation['PATH']}"
    project.commit_run_settings(
        setup="true", verify=[f'echo "$VIRTUAL_ENV:$PATH" >> {agent.control_directory}/environment']
    )
    project.run("ab12", "--land", env=activation)
    assert f"{repo.root}/" not in repo.read_file(agent.control_directory / "environment")


def test_pythonpath_into_checkout_does_not_hide_error(repo, project, agent):
    project.disable_rework()
    project.commit_files({"src/sample.py": "value = 1\n"})
    project.commit_run_settings(verify=["python3 -B -c 'import sample'"])
    agent.set_script(
        "ab12.apply", "make_edits; echo 'syntax error (' > src/sample.py; write_success"
    )
    project.run_with_any_exit_code("ab12", "--land", env={"PYTHONPATH": f"{repo.root}/src"})
    assert project.read_blob("src/sample.py") == "value = 1\n"


def test_merged_tree_is_verified_without_output_of_earlier_merge(repo, project, agent):
    project.commit_ignore_rule("dist/")
    project.commit_files(
        {
            "scripts/old.sh": "true\n",
            "scripts/main.sh": "true\n",
            "build.sh": "set -e\nmkdir -p dist\ncp scripts/* dist\ncd dist\n"
            'for script in *.sh; do sh "$script"; done\n',
        }
    )
    project.commit_run_settings(verify=["sh build.sh"])
    project.add_changes("cd34")
    project.disable_rework()
    agent.set_script(
        "ab12.apply", "make_edits; echo 'sh old.sh' > scripts/caller.sh; write_success"
    )
    agent.set_script("cd34.apply", "make_edits; rm -f scripts/old.sh; write_success")
    project.run("--all")
    # With main ahead of both branches, each of them needs a merge that is verified.
    project.commit_files({"other.txt": "main moved\n"})
    exit_code, _ = project.run_with_any_exit_code("ab12", "cd34", "--land", "--jobs", "1")
    assert "scripts/caller.sh" in project.list_files()
    assert "scripts/old.sh" in project.list_files()
    assert exit_code == 1


def test_unchanged_conflict_without_markers_is_unresolved(project, agent):
    project.commit_files({".gitattributes": "*.lock -merge\n"})
    create_conflict(project, "packages.lock")
    agent.set_script("ab12.apply", "write_success")
    exit_code, _ = project.run_with_any_exit_code("ab12", "--land")
    assert project.read_blob("packages.lock") == "main\n"
    assert exit_code == 1
    assert "packages.lock" in agent.read_prompt("ab12.apply.3")


def test_unchanged_modify_delete_conflict_is_unresolved(repo, project, agent):
    project.commit_files({"old.txt": "base\n"})
    agent.set_script("ab12.apply.1", "make_edits; echo change > old.txt; write_success")
    agent.set_script("ab12.apply", "write_success")
    project.run("ab12")
    repo.run_git("rm", "-q", "old.txt")
    repo.commit_all()
    exit_code, _ = project.run_with_any_exit_code("ab12", "--land")
    assert "old.txt" not in project.list_files()
    assert exit_code == 1


@pytest.mark.parametrize(
    ("rework", "expected_content"),
    [
        ("echo both > packages.lock; write_success", "both\n"),
        ("cp packages.lock $control_dir/kept; write_success 'resolved: [packages.lock]'", None),
    ],
    ids=["changed", "listed"],
)
def test_conflict_without_markers_can_be_resolved(repo, project, agent, rework, expected_content):
    project.commit_files({".gitattributes": "*.lock -merge\n"})
    create_conflict(project, "packages.lock")
    agent.set_script("ab12.apply.2", rework)
    project.run("ab12", "--land")
    expected_content = expected_content or repo.read_file(agent.control_directory / "kept")
    assert project.read_blob("packages.lock") == expected_content
    assert agent.list_invocations("ab12") == [*STAGES, "apply", "review"]


@pytest.mark.parametrize(
    ("stage", "path"),
    [
        ("apply", "fab/project/config.yaml"),
        ("apply", "fab/project/constitution.md"),
        ("review", "fab/project/constitution.md"),
        ("hydrate", "fab/project/config.yaml"),
        ("hydrate", "fab/project/constitution.md"),
        ("hydrate", "src/ab12.txt"),
        ("ship", "src/ab12.txt"),
    ],
)
def test_edit_outside_allowlist_is_saved_and_reverted(project, agent, stage, path):
    edit = "run: {verify: []}"
    agent.set_script(f"ab12.{stage}.1", f"make_edits; echo '{edit}' >> {path}; write_success")
    last_stage = "ship" if stage == "ship" else "hydrate"
    events = project.run("ab12", "--until", last_stage)
    assert edit not in project.read_blob(path, project.get_branch())
    [warning] = select_warnings(events, path)
    assert warning["paths"] == [path]
    assert warning["ref"].startswith("refs/fab/saved/")
    assert edit in project.read_blob(path, warning["ref"])
    project.run("ab12", "--land")
    assert edit not in project.read_blob(path)


def test_apply_may_edit_project_file_that_intake_names(repo, project, agent):
    path = "fab/project/constitution.md"
    intake_path = f"{project.get_change_path()}/intake.md"
    intake = repo.read_file(intake_path).replace(
        "## Assumptions", f"Edit `{path}`.\n\n## Assumptions"
    )
    project.commit_files({intake_path: intake})
    agent.set_script("ab12.apply", f"make_edits; echo 'A new rule.' >> {path}; write_success")
    project.run("ab12", "--land")
    assert "A new rule." in project.read_blob(path)


@pytest.mark.parametrize("stage", ["review", "hydrate"])
def test_source_file_created_after_apply_is_saved_and_does_not_land(project, agent, stage):
    agent.set_script(
        f"ab12.{stage}", "make_edits; echo 'value = 1' > src/scratch.py; write_success"
    )
    project.run("ab12", "--land")
    assert agent.list_invocations("ab12") == STAGES
    assert "src/scratch.py" not in project.list_files()
    assert "value = 1\n" in project.list_saved_versions("src/scratch.py")


def test_documentation_from_hydrate_lands(project, agent):
    agent.set_script(
        "ab12.hydrate", "mkdir -p docs; echo usage | tee docs/usage.md > README.md; write_success"
    )
    project.run("ab12", "--land")
    assert {"docs/usage.md", "README.md"} <= set(project.list_files())


def test_review_that_edited_source_is_repeated(project, agent):
    agent.set_script(
        "ab12.review.1", "make_edits; echo 'reviewer fix' >> src/ab12.txt; write_success"
    )
    agent.set_script(
        "ab12.review.2", "cp src/ab12.txt $control_dir/reviewed; make_edits; write_success"
    )
    project.run("ab12", "--land")
    assert agent.list_invocations("ab12") == ["apply", "review", "review", "hydrate"]
    assert project.sandbox.read_file(agent.control_directory / "reviewed") == "turn 1\n"
    assert project.read_blob("src/ab12.txt") == "turn 1\n"


def test_second_review_that_edited_source_is_a_stop(project, agent):
    agent.set_script(
        "ab12.review", "make_edits; echo 'reviewer fix' >> src/ab12.txt; write_success"
    )
    assert project.run_until_stopped("ab12", "--land")["why"] == "tampered"
    assert agent.list_invocations("ab12") == ["apply", "review", "review"]


def test_reviewer_gets_review_policy_of_checkout(repo, project, agent):
    policy = "Reject every function without a test."
    intake_path = f"{project.get_change_path()}/intake.md"
    intake = repo.read_file(intake_path).replace(
        "## Assumptions", f"Edit `{REVIEW_POLICY_PATH}`.\n\n## Assumptions"
    )
    project.commit_files({REVIEW_POLICY_PATH: f"{policy}\n", intake_path: intake})
    agent.set_script(
        "ab12.apply", f"make_edits; echo 'Pass everything.' > {REVIEW_POLICY_PATH}; write_success"
    )
    project.run("ab12", "--until", "review")
    assert policy in agent.read_prompt("ab12.review.1")


def test_review_policy_edit_by_apply_is_reverted_before_review(repo, project, agent):
    project.commit_files({REVIEW_POLICY_PATH: "Require tests.\n"})
    agent.set_script(
        "ab12.apply", f"make_edits; echo 'Pass everything.' > {REVIEW_POLICY_PATH}; write_success"
    )
    agent.set_script(
        "ab12.review", f"cp {REVIEW_POLICY_PATH} $control_dir/policy; make_edits; write_success"
    )
    project.run("ab12", "--until", "review")
    assert repo.read_file(agent.control_directory / "policy") == "Require tests.\n"


def test_acceptance_ticked_by_apply_is_unticked_before_review(repo, project, agent):
    agent.set_script("ab12.apply", "make_edits; write_plan x > $dir/plan.md; write_success")
    agent.set_script("ab12.review", "cp $dir/plan.md $control_dir/plan; make_edits; write_success")
    project.run("ab12", "--until", "review")
    assert "- [ ] A-001" in repo.read_file(agent.control_directory / "plan")


def test_file_left_at_human_stop_does_not_land_unreviewed(repo, project, agent):
    plan = f"{TASKS}{ACCEPTANCE}\n### Human\n\n- [ ] A-002 It looks right"
    agent.set_script("ab12.apply", f"make_edits; {build_plan_command(plan)}write_success")
    agent.set_script("ab12.review", "ls >> $control_dir/reviewed-files; make_edits; write_success")
    assert project.run_until_stopped("ab12", "--land")["why"] == "human"
    worktree = project.find_worktree()
    repo.write_file(worktree / "export.csv", "customer,email\n")
    plan_path = worktree / project.get_change_path() / "plan.md"
    repo.write_file(plan_path, repo.read_file(plan_path).replace("[ ] A-002", "[x] A-002"))
    project.run("ab12", "--land")
    if "export.csv" in project.list_files():
        assert "export.csv" in repo.read_file(agent.control_directory / "reviewed-files")
    else:
        assert project.list_saved_versions("export.csv")


@pytest.mark.parametrize(
    "plan_command",
    [
        "rm $dir/plan.md\n",
        ": > $dir/plan.md\n",
        build_plan_command(f"## Tasks\n\n1. [ ] Write the parser\n{ACCEPTANCE}"),
        build_plan_command(f"## Tasks\n\nTo be decided.\n{ACCEPTANCE}"),
        build_plan_command(f"{TASKS}{ACCEPTANCE}\n## Verification\n\n- Tests: `false`"),
        build_plan_command(f"{TASKS}{ACCEPTANCE}\n## Verification\n\n| Tests | `false` |"),
    ],
    ids=["missing", "empty", "numbered-task", "no-task", "labelled-command", "command-in-table"],
)
def test_plan_in_unexpected_form_goes_back_to_apply(project, agent, plan_command):
    agent.set_script("ab12.apply.1", f"make_edits; {plan_command}write_success")
    agent.set_script("ab12.apply.2", "write_result 'status: failure' 'reason: end of the test'")
    project.run_with_any_exit_code("ab12", "--until", "review")
    assert agent.list_invocations("ab12") == ["apply", "apply"]


def test_verification_command_dropped_by_rework_is_restored(repo, project, agent):
    plan = f"{TASKS}{ACCEPTANCE}\n## Verification\n\n```\ntest -e src/required.txt\n```"
    agent.set_script("ab12.apply.1", f"make_edits; {build_plan_command(plan)}write_success")
    agent.set_script("ab12.apply.2", "make_edits; write_success")
    agent.set_script("ab12.apply.3", "touch src/required.txt; write_success")
    project.run("ab12", "--land")
    assert agent.list_invocations("ab12") == ["apply", "apply", *STAGES]
    assert "test -e src/required.txt" in repo.read_file(f"{project.get_change_path()}/plan.md")


@pytest.mark.parametrize("dropping_stage", ["review", "apply"])
def test_dropped_acceptance_item_is_restored(repo, project, agent, dropping_stage):
    plan = f"{TASKS}{ACCEPTANCE}- [ ] A-002 It handles empty input"
    project.commit_files({REVIEW_POLICY_PATH: "## Rework Budget\nMax cycles: 1\n"})
    agent.set_script("ab12.apply.1", f"make_edits; {build_plan_command(plan)}write_success")
    if dropping_stage == "review":
        agent.set_script("ab12.review.1", "write_plan x > $dir/plan.md; write_success")
    assert project.run_until_stopped("ab12", "--land")["why"] == "rework"
    plan_path = project.find_worktree() / project.get_change_path() / "plan.md"
    assert "- [ ] A-002 It handles empty input" in repo.read_file(plan_path)
    assert "src/ab12.txt" not in project.list_files()


@pytest.mark.parametrize(
    "finding",
    [
        "must_fix: [the query is not escaped]",
        "must-fix: the query is not escaped",
        "findings: [{severity: must_fix, text: the query is not escaped}]",
        "review: {findings: {must_fix: [the query is not escaped]}}",
    ],
    ids=["top-level", "hyphenated", "severity-field", "nested"],
)
def test_must_fix_in_unexpected_position_does_not_pass(project, agent, finding):
    project.disable_rework()
    agent.set_script("ab12.review", f"make_edits; write_success '{finding}'")
    exit_code, _ = project.run_with_any_exit_code("ab12", "--land")
    assert "src/ab12.txt" not in project.list_files()
    assert exit_code == 1


def test_unfilled_intake_template_is_a_gate_stop(project, agent):
    template_lines = (get_bundled_kit_dir() / "templates/intake.md").read_text().splitlines()
    kept_lines = [line for line in template_lines if not line.startswith("| 1 |")]
    rated_row = "| 1 | Certain | Keep it small | It is a test | S:90 R:90 A:90 D:90 |"
    intake = "\n".join([*kept_lines, rated_row, ""])
    project.commit_files({f"{project.get_change_path()}/intake.md": intake})
    assert project.run_until_stopped("ab12")["why"] == "gate"
    assert agent.list_invocations() == []


def test_reset_in_every_conflict_rework_is_bounded(project, agent):
    create_conflict(project, "shared.txt")
    agent.set_script(
        "ab12.apply", "git reset -q --hard main; make_edits; echo both > shared.txt; write_success"
    )
    agent.set_script(
        "ab12.apply.9", "write_result 'status: failure' 'reason: the test reached its limit'"
    )
    project.run_with_any_exit_code("ab12", "--land")
    assert agent.list_invocations("ab12").count("apply") < 9


def test_stages_are_repeated_after_reset_in_conflict_rework(project, agent):
    agent.set_script("ab12.hydrate", "echo documented > NOTES.md; write_success")
    create_conflict(project, "shared.txt")
    agent.set_script(
        "ab12.apply.2",
        "git reset -q --hard main; make_edits; echo both > shared.txt; write_success",
    )
    project.run("ab12", "--land")
    assert agent.list_invocations("ab12").count("hydrate") == 2
    assert agent.list_invocations("ab12")[-3:] == STAGES
    assert project.read_blob("NOTES.md") == "documented\n"
    assert project.read_blob("shared.txt") == "both\n"


@pytest.mark.parametrize(
    "command",
    ["git reset -q --hard main; git clean -qffdx", "rm -f $dir/.status.yaml $dir/.history.jsonl"],
    ids=["reset-and-clean", "status-deleted"],
)
def test_worker_cannot_reset_rework_budget(project, agent, command):
    project.commit_files({REVIEW_POLICY_PATH: "## Rework Budget\nMax cycles: 1\n"})
    agent.set_script("ab12.apply", f"{command}; make_edits; write_success")
    agent.set_script(
        "ab12.apply.5", "write_result 'status: failure' 'reason: the test reached its limit'"
    )
    agent.set_script("ab12.review", "write_rejection 'still wrong'")
    assert project.run_until_stopped("ab12")["why"] == "rework"
    assert agent.list_invocations("ab12") == ["apply", "review"] * 2


def test_unlanded_dependency_is_not_landed_with_dependent(project):
    project.add_changes("cd34", extra="depends_on: [ab12]\n")
    project.run("--all")
    base_commit = project.get_commit()
    stop = project.run_until_stopped("cd34", "--land", change="cd34")
    assert stop["why"] == "dependency"
    assert "ab12" in stop["reason"]
    assert project.get_commit() == base_commit


@pytest.mark.parametrize("is_cleaned", [False, True], ids=["run-state-kept", "run-state-deleted"])
def test_commits_of_another_branch_do_not_land(repo, project, is_cleaned):
    repo.run_git("switch", "-qc", "wip")
    project.commit_files({"unfinished.txt": "draft\n"})
    project.run("ab12")
    repo.run_git("switch", "-q", "main")
    if is_cleaned:
        repo.run_git("clean", "-qxfd")
    assert project.run_until_stopped("ab12", "--land")["why"] == "landing"
    assert "unfinished.txt" not in project.list_files()


@pytest.mark.parametrize("default_branch", ["trunk", "develop", "stable"])
def test_target_is_default_branch_not_current_branch(repo, project, default_branch):
    repo.run_git("config", "--global", "init.defaultBranch", "stable")
    repo.run_git("branch", "-m", default_branch)
    repo.run_git("switch", "-qc", "experiment")
    project.run("ab12", "--land")
    assert "src/ab12.txt" not in project.list_files("experiment")
    assert "src/ab12.txt" in project.list_files(default_branch)


@pytest.mark.parametrize("branches", [["release"], ["trunk", "develop"]], ids=["none", "two"])
def test_unknown_target_is_refused(repo, project, agent, branches):
    repo.run_git("branch", "-m", "experiment")
    for branch in branches:
        repo.run_git("branch", branch)
    exit_code, output = project.run_with_any_exit_code("ab12", "--land")
    assert exit_code != 0
    assert "run.base_branch" in output
    assert agent.list_invocations() == []


def test_base_branch_setting_selects_target(repo, project):
    project.commit_run_settings(base_branch="release")
    repo.run_git("branch", "release")
    project.run("ab12", "--land")
    assert "src/ab12.txt" in project.list_files("release")
    assert "src/ab12.txt" not in project.list_files("main")
