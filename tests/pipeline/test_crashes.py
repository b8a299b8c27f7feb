import itertools
import json
import os
import random
import sys
import traceback
from pathlib import Path

import pytest

from tests.pipeline.conftest import Project
from tests.support import scripted_agent
from tests.support.sandbox import Sandbox, is_process_alive, wait_until

pytestmark = pytest.mark.slow

FAULT_INJECTOR_PATH = Path(scripted_agent.__file__).with_name("fault_injection.py")
STRIDE = int(os.environ.get("FAB_TEST_LONG") or 0)
STAGES = ["apply", "review", "hydrate"]
STAGES_WITH_REWORK = ["apply", "review", *STAGES]


def test_run_after_kill_adopts_running_workers_and_collects_finished_ones(project, agent):
    project.add_changes("cd34")
    agent.set_script("any.apply", "wait_barrier $id; make_edits; write_success")
    run = project.spawn_run("--all")
    running_pid, finished_pid = (
        agent.wait_for_invocation("ab12 apply"),
        agent.wait_for_invocation("cd34 apply"),
    )
    run.kill()
    agent.release_barrier("cd34")
    wait_until(lambda: not is_process_alive(finished_pid))
    second_run = project.spawn_run("--all", "--jobs", "1")
    assert any("adopted the running worker" in line for line in second_run.stdout)
    assert is_process_alive(running_pid)
    agent.release_barrier("ab12")
    second_run.communicate()
    assert second_run.returncode == 0
    assert (
        agent.list_invocations("ab12")
        == agent.list_invocations("cd34")
        == ["apply", "review", "hydrate"]
    )


def test_the_restart_budget_survives_a_kill(project, agent):
    agent.set_script("ab12.apply.1", "kill -9 0")
    agent.set_script("ab12.apply.2", "wait_barrier it; kill -9 0")
    run = project.spawn_run("ab12")
    agent.wait_for_invocation("ab12 apply", 2)
    run.kill()
    run.wait()
    agent.release_barrier("it")
    assert "one restart" in project.run_until_stopped("ab12")["reason"]
    assert len(agent.list_invocations()) == 2


def test_worker_killed_without_its_wrapper_is_restarted(project, agent):
    agent.set_script("ab12.apply.1", "kill -9 $$")
    project.run("ab12", "--until", "apply")
    assert agent.list_invocations("ab12") == ["apply", "apply"]


def test_killed_verification_uses_no_rework_cycle(repo, project, agent):
    agent.write_config(run={"verify": [f"[ ! -e src ] || ! mkdir {repo.base}/once || kill -9 0"]})
    assert project.run_until_stopped("ab12", "--until", "apply")["why"] == "command"
    project.run("--all", "--until", "apply")
    assert agent.list_invocations("ab12") == ["apply"]


@pytest.mark.parametrize("end", ["write_result 'status: paused' 'question: Why?'", "exit 1"])
def test_source_edit_by_hydrate_is_reverted_when_change_stops(project, agent, end):
    agent.set_script("ab12.hydrate", f"echo unreviewed >src/ab12.txt; {end}")
    project.run_until_stopped("ab12", "--land")
    assert (project.get_worktree_path() / "src/ab12.txt").read_text() == "turn 1\n"


def test_source_edit_by_hydrate_is_reverted_after_interrupted_restart(repo, project, agent):
    dispatch = (
        project.get_worktree_path().parent
        / ".fab-state"
        / project.get_branch()
        / ".fab-dispatch/ab12"
    )
    prompt = dispatch / "hydrate-prompt.md"
    repo.env["FAB_RUN_SANDBOX"] = "none"
    # The relaunch fails when it writes the prompt, which is after the record has been archived.
    break_prompt_command = f"rm {prompt}; ln -s nowhere/prompt {prompt}"
    agent.set_script(
        "ab12.hydrate.1", f"echo unreviewed >src/ab12.txt; {break_prompt_command}; kill -9 0"
    )
    assert project.run_until_stopped("ab12")["why"] == "error"
    prompt.unlink()
    project.run("--all")
    assert repo.run_git("show", f"{project.get_branch()}:src/ab12.txt") == "turn 1"
    assert "restarts: 1" in (dispatch / "hydrate.yaml").read_text()


def test_deleted_run_state_is_reported_and_next_run_resumes(repo, project, agent):
    agent.set_script("ab12.apply", "wait_barrier it; make_edits; write_success")
    run = project.spawn_run("ab12", "--land")
    agent.wait_for_invocation("ab12 apply")
    # It fails if the run creates a file in a directory that it is about to remove.
    repo.run_git("clean", "-fdxq", code=None)
    assert not (repo.root / ".fab-run/changes").exists()
    agent.release_barrier("it")
    output = "".join(run.communicate())
    assert (run.returncode, "was deleted during the run" in output) == (1, True), output
    project.run("ab12", "--land")
    assert agent.list_invocations("ab12") == STAGES
    assert repo.read_file("src/ab12.txt") == "turn 1\n"


def test_partially_copied_change_directory_is_not_used(repo, project):
    directory = repo.add_change("cd34", "do-cd34")
    (directory / "notes").mkdir()
    (directory / "notes/a.md").write_text("A note\n")
    repo.run_git("worktree", "add", "-q", "-b", directory.name, f".fab-worktrees/{directory.name}")
    worktree_copy = repo.root / ".fab-worktrees" / directory.name / "fab/changes" / directory.name
    blocking_file = repo.write_file(worktree_copy / "notes", "")
    assert project.run_until_stopped("cd34", change="cd34")["why"] == "error"
    assert not (worktree_copy / ".status.yaml").exists()
    blocking_file.unlink()
    project.run("cd34", "--until", "apply")


def assert_landed(project, invocations):
    sandbox = project.sandbox
    assert {change: project.agent.list_invocations(change) for change in invocations} == invocations
    assert sandbox.run_git("status", "--porcelain") == ""
    trailers = sandbox.run_git("log", "--format=%(trailers:key=Fab-Change,valueonly)").split()
    assert (sorted(trailers), sandbox.run_git("rev-list", "--merges", "HEAD")) == (
        list(invocations),
        "",
    )
    for change, stages in invocations.items():
        assert sandbox.read_file(f"src/{change}.txt") == f"turn {stages.count('apply')}\n"
        assert not (sandbox.worktree_root / f"260101-{change}-do-{change}").exists()
        assert "hydrate: done" in sandbox.read_file(
            f"fab/changes/260101-{change}-do-{change}/.status.yaml"
        )
    metrics = [
        json.loads(line) for line in sandbox.read_file(".fab-run/metrics.jsonl").splitlines()
    ]
    assert {
        change_id: [row["stage"] for row in metrics if row["change"] == change_id]
        for change_id in invocations
    } == invocations


# Each scenario sets up a project, yields the arguments of its run, and then checks the outcome.


def run_rework_scenario(project):
    project.sandbox.add_change("cd34", "do-cd34")
    project.agent.set_script("cd34.review.1", "write_rejection wrong")
    yield "cd34", "--land"
    assert_landed(project, {"cd34": STAGES_WITH_REWORK})


def run_verification_scenario(project):
    hook_log_path = project.sandbox.base / "hooked"
    hooks = {"review": {"post": f"echo once >>{hook_log_path}"}}
    project.agent.write_config(run={"verify": ["grep 2 src/ab12.txt"]}, stage_hooks=hooks)
    project.sandbox.commit_all()
    yield "ab12", "--land"
    assert_landed(project, {"ab12": ["apply", *STAGES]})
    assert hook_log_path.read_text() == "once\n"


def run_conflict_scenario(project):
    sandbox = project.sandbox
    project.agent.set_script("ab12.apply.1", "make_edits; echo mine >shared; write_success")
    project.agent.set_script(
        "ab12.apply.2", "grep theirs shared && echo both >shared && make_edits && write_success"
    )
    project.run("ab12")
    sandbox.write_file("shared", "theirs\n")
    sandbox.write_file("other", "theirs\n")
    sandbox.commit_all()
    yield "ab12", "--land"
    assert_landed(project, {"ab12": [*STAGES, "apply", "review"]})
    assert "has its intake):\n\n- " in project.agent.read_prompt("ab12.apply.2")
    assert (sandbox.read_file("shared"), sandbox.read_file("other")) == ("both\n", "theirs\n")


def run_dependency_scenario(project):
    project.add_changes("cd34", extra="depends_on: [ab12]\n")
    project.agent.set_script("cd34.apply", "grep turn src/ab12.txt && make_edits && write_success")
    yield "ab12", "cd34", "--until", "apply"
    assert project.agent.list_invocations() == ["ab12 apply", "cd34 apply"]
    assert project.sandbox.run_git("show", f"{project.get_branch('cd34')}:src/ab12.txt") == "turn 1"


def run_best_of_scenario(project):
    """The first candidate is slow, and wins only if the fault eliminates the second."""
    wake_marker_path = project.sandbox.base / "woke"
    delay_command = f"case $PWD in *.1) sleep 60; : >{wake_marker_path} ;; esac"
    project.agent.set_script("ab12.apply", f"{delay_command}; make_edits; write_success")
    yield "ab12", "--best-of", "2"
    invocations = project.agent.list_invocations("ab12")
    assert invocations.count("apply") <= 2
    assert 1 <= invocations.count("review") <= 1 + wake_marker_path.exists()
    assert (invocations.count("hydrate"), invocations[-1]) == (1, "hydrate")
    assert project.sandbox.run_git("show", f"{project.get_branch()}:src/ab12.txt").startswith(
        "turn"
    )
    assert len(project.sandbox.run_git("branch").splitlines()) == 2
    wait_until(lambda: not project.sandbox.list_processes())


def run_in_place_scenario(project):
    project.agent.set_script("ab12.review.1", "write_rejection wrong")
    yield "ab12", "--in-place"
    assert project.agent.list_invocations("ab12") == STAGES_WITH_REWORK
    assert project.sandbox.read_file("src/ab12.txt") == "turn 2\n"
    assert project.list_stages() == {"ab12": "ship:active"}


def run_manual_merge_scenario(project):
    directory = project.sandbox.add_change("cd34", "do-cd34")
    intake = (directory / "intake.md").read_text()
    yield ("cd34",)
    project.sandbox.run_git("merge", directory.name)
    assert project.agent.list_invocations("cd34") == STAGES
    assert project.list_stages()["cd34"] == "ship:active"
    assert (directory / "intake.md").read_text() == intake


def run_deferred_landing_scenario(project):
    project.sandbox.add_change("cd34", "do-cd34")
    project.run("cd34")
    yield "cd34", "--land"
    assert_landed(project, {"cd34": STAGES})


def run_merge_queue_scenario(project):
    """Of three finished changes, the second fails once merged, and is repaired."""
    project.add_changes("cd34", "ef56")
    project.run("--all")
    project.agent.write_config(run={"verify": ["! grep -s 1 src/cd34.txt"]})
    project.sandbox.commit_all()
    yield "--all", "--land"
    assert_landed(project, {"ab12": STAGES, "cd34": [*STAGES, "apply", "review"], "ef56": STAGES})


def run_with_fault(tool_directory, scenario, fault, point):
    """Inject `fault` at the side effect number `point` of `scenario`, and then run again.

    If `point` is 0, inject no fault and return the number of side effects.
    """
    with Sandbox(tool_directory) as sandbox:
        steps = scenario(project := Project(sandbox.create_project()))
        args = next(steps)
        first_run = sandbox.run(
            sys.executable, FAULT_INJECTOR_PATH, fault, point, "run", *args, code=None
        )
        assert "fab itself failed" not in first_run.stdout, first_run.stdout
        if first_run.returncode:
            project.run(*args)
        next(steps, None)
        return int(first_run.stderr.split()[-1]) if "side effects:" in first_run.stderr else None


SCENARIOS = [
    run_rework_scenario,
    run_verification_scenario,
    run_conflict_scenario,
    run_dependency_scenario,
    run_best_of_scenario,
    run_in_place_scenario,
]
SCENARIOS += [run_manual_merge_scenario, run_deferred_landing_scenario, run_merge_queue_scenario]
FAULTS = ["kill", "full"]
CASES = itertools.product(SCENARIOS, FAULTS) if STRIDE else zip(SCENARIOS, itertools.cycle(FAULTS))


@pytest.mark.timeout(0 if STRIDE else 180)
@pytest.mark.parametrize(("scenario", "fault"), list(CASES))
def test_fault_at_any_side_effect_loses_and_repeats_no_stage(tool_directory, scenario, fault):
    """FAB_TEST_LONG=N tests every Nth side effect with each fault; the default tests one."""
    effects, failures = range(1, run_with_fault(tool_directory, scenario, fault, 0) + 1), []
    points = effects[::-STRIDE] if STRIDE else random.Random(scenario.__name__).sample(effects, 1)
    print(f"{scenario.__name__}, {fault}: trying {len(points)} of {len(effects)} effects")
    for point in points:
        try:
            run_with_fault(tool_directory, scenario, fault, point)
        except AssertionError:
            failures.append(point)
            print(f"at {point}: {traceback.format_exc()}")
    assert not failures


def test_repeated_kills_with_concurrent_changes_repeat_no_stage(repo, project, agent):
    project.add_changes(*(f"c{n:03}" for n in range(5)))
    agent.set_script(
        "any.review",
        "if [ $n = 1 ]; then write_rejection wrong; else make_edits; write_success; fi",
    )
    rng = random.Random(7)
    for _ in range(60):
        args = (FAULT_INJECTOR_PATH, "kill", rng.randrange(50, 160), "run", "--all", "--land")
        if (completed := repo.run(sys.executable, *args, code=None)).returncode >= 0:
            break
    assert completed.returncode == 0, completed.stdout
    assert {
        change: agent.list_invocations(change) for change in project.change_directories
    } == dict.fromkeys(project.change_directories, STAGES_WITH_REWORK)
    assert len(list((repo.root / "src").iterdir())) == 6
