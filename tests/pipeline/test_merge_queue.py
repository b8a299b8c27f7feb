"""The merge queue and the attribution of verification failures, through `fab run`."""

import socket

from tests.support.sandbox import wait_until

APPEND_SCRIPT = "make_edits; echo $id >> CHANGELOG.md; write_success"
RESOLVE_SCRIPT = "sed -i.bak '/^[<=>]/d' CHANGELOG.md; rm CHANGELOG.md.bak; write_success"


def configure_run(project, **settings):
    project.agent.write_config(run=settings)
    project.sandbox.commit_all()


def log_command(agent, text="$PWD"):
    """Return a command that appends `text` to the log that `read_log` reads."""
    return f'echo "{text}" >> {agent.control_directory}/log'


def read_log(agent):
    path = agent.control_directory / "log"
    return path.read_text().splitlines() if path.exists() else []


def list_landed(repo):
    trailers = repo.run_git("log", "--reverse", "--format=%(trailers:key=Fab-Change,valueonly)")
    return trailers.split()


def test_finished_changes_share_one_verification_beside_unrelated_edits(repo, project, agent):
    project.add_changes("cd34", "gh78")
    project.add_changes("ef56", extra="depends_on: [cd34]\n")
    project.run("--all")
    configure_run(project, verify=[log_command(agent)])
    repo.write_file("fab/project/constitution.md", "my edit\n")
    hook = repo.write_file(
        ".git/hooks/post-merge", f"#!/bin/sh\n{log_command(agent, 'hook')}\nsleep 30\n"
    )
    hook.chmod(0o755)
    assert "constitution.md" in repo.run_fab("run", "--all", "--land", "--dry-run").stderr
    project.run("--all", "--land")
    landed = list_landed(repo)
    assert sorted(landed) == ["ab12", "cd34", "ef56", "gh78"]
    assert landed.index("cd34") < landed.index("ef56")
    wait_until(lambda: read_log(agent)[1:] == ["hook"])
    assert repo.run_git("status", "--porcelain") == " M fab/project/constitution.md"
    assert len(repo.run_git("worktree", "list").splitlines()) == 1
    assert "ship" not in repo.get_output("run", "--all", "--until", "ship", "--dry-run").replace(
        "already past ship", ""
    )


def test_culprit_and_obstructed_change_do_not_keep_others_from_landing(repo, project, agent):
    project.add_changes("cd34", "ef56", "gh78")
    project.run("--all")
    configure_run(project, verify=["[ ! -e src/cd34.txt ]"])
    user_file = repo.write_file("src/gh78.txt", "mine\n")
    stop = project.run_until_stopped("--all", "--land", change="gh78")
    assert "overwrite your uncommitted src/gh78.txt" in stop["reason"]
    assert (sorted(list_landed(repo)), user_file.read_text()) == (["ab12", "ef56"], "mine\n")
    assert "In a clean checkout" in agent.read_prompt("cd34.apply.2")
    assert [len(agent.list_invocations(key)) for key in ("ab12", "ef56", "gh78")] == [3, 3, 3]


def test_conflicting_change_keeps_its_position_while_others_land(repo, project, agent):
    project.add_changes("cd34", "ef56", "gh78")
    for key in ("ab12", "cd34", "ef56"):
        agent.set_script(f"{key}.apply.1", APPEND_SCRIPT)
        agent.set_script(f"{key}.apply.2", f"wait_barrier resolution; {RESOLVE_SCRIPT}")
    project.run("--all")
    first = project.spawn_run("ab12", "cd34", "--land", "--jobs", "1")
    wait_until(lambda: len(agent.list_invocations()) == 13, 60)
    second = project.spawn_run("ef56", "gh78", "--land", "--jobs", "1")
    wait_until(lambda: "gh78" in list_landed(repo), 60)
    wait_until(lambda: "behind" in project.read_run_state("ef56").get("waiting", ""), 60)
    agent.release_barrier("resolution")
    assert (first.wait(), second.wait()) == (0, 0)
    assert list_landed(repo)[3] == "ef56"
    assert agent.list_invocations("ef56")[3:] == ["apply", "review"]
    assert sorted(repo.read_file("CHANGELOG.md").split()) == ["ab12", "cd34", "ef56"]
    assert "Fab-Change: cd34" in agent.read_prompt("ef56.apply.2")
    assert "Review that resolution alone" in agent.read_prompt("ef56.review.2")


def test_failing_base_spends_no_rework_and_its_repair_lands_first(repo, project, agent):
    project.add_changes("cd34")
    configure_run(project, verify=["[ -e repaired ]"])
    agent.set_script("cd34.apply", "wait_barrier repair; make_edits; touch repaired; write_success")
    run = project.spawn_run("--all", "--land")
    state_path = repo.root / ".fab-run/changes/ab12.json"
    wait_until(lambda: state_path.exists() and "stop" in project.read_run_state(), 60)
    assert project.read_run_state()["stop"]["why"] == "base"
    agent.release_barrier("repair")
    assert run.wait() == 0
    assert (list_landed(repo), len(agent.list_invocations())) == (["cd34", "ab12"], 6)
    assert repo.read_file(".fab-run/events.jsonl").count("without any change") == 1


def test_shared_port_and_flaky_landing_cost_no_worker(repo, project, agent):
    project.add_changes("cd34", "ef56")
    marker = agent.control_directory / "failed"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    bind = f"import socket, time; server = socket.create_server({address}); time.sleep(0.3)"
    configure_run(
        project,
        verify=[
            f'python3 -IS -c "{bind}"',
            f"case $PWD in */landing-*) [ ! -e src ] || ! mkdir {marker};; esac",
        ],
        setup=log_command(agent, "setup $FAB_SLOT $FAB_PORT_BASE $FAB_WORKER_CHANGE"),
        teardown=log_command(agent, "teardown $FAB_SLOT $FAB_PORT_BASE $FAB_WORKER_CHANGE"),
    )
    events = project.run("--all", "--land")
    assert len(agent.list_invocations()) == 9
    assert any(event["event"] == "verification-flaky" for event in events)
    assert "flaky" in repo.get_output("report", "--markdown")
    rows = [line.split() for line in read_log(agent) if "scratch" not in line]
    setups, teardowns = (
        sorted(r[1:] for r in rows if r[0] == kind) for kind in ("setup", "teardown")
    )
    assert setups == teardowns
    assert [len(set(column)) for column in zip(*setups, strict=True)] == [3, 3, 3]


def test_change_lands_on_its_own_base_branch(repo, project, agent):
    project.add_changes("cd34", extra="base_branch: develop\n")
    repo.run_git("switch", "-q", "-c", "develop")
    repo.write_file("develop.txt", "")
    repo.commit_all()
    repo.run_git("switch", "-q", "main")
    agent.set_script("cd34.apply", "[ -e develop.txt ] && make_edits && write_success")
    project.run("--all", "--land")
    assert list_landed(repo) == ["ab12"]
    assert repo.run_git("diff", "--name-only", "develop^", "develop", "--", "src") == "src/cd34.txt"


def test_only_declared_write_sets_make_a_change_wait(repo, project):
    project.add_changes("cd34", "ef56")
    for key, heading in (("ab12", "Write Set"), ("cd34", "Write Set"), ("ef56", "Impact")):
        with (project.change_directories[key] / "intake.md").open("a") as intake:
            intake.write(f"\n## {heading}\n\n- `src/shared.py`\n")
    lines = repo.get_output("run", "--all", "--land", "--dry-run").splitlines()
    assert ["overlaps that of ab12 in src/shared.py" in line for line in lines] == [0, 1, 0]
