"""Hosts through the command line."""

import itertools
import os
import shutil
import signal

import pytest

from fab.config.cascade import read_config
from fab.execution.host_config import get_host
from fab.project import Project
from supervisor.errors import FabError
from supervisor.record import HostSpec
from tests.support.sandbox import FAB_EXECUTABLE, wait_until
from tests.support.scripted_agent import ScriptedAgent
from tests.support.sshd import wait_until_host_clean

pytestmark = pytest.mark.slow

DISPATCH_ARGUMENTS = ("ab12", "apply")


@pytest.fixture
def agent(ssh_backend):
    """The scripted agent, installed on the host alone."""
    agent = ScriptedAgent(ssh_backend.sandbox, hosts={"box": {"ssh": "box", "slots": 1}})
    (ssh_backend.sandbox.bin / "scripted").rename(ssh_backend.host.bin / "scripted")
    ssh_backend.sandbox.add_change(stage="apply")
    ssh_backend.sandbox.commit_all()
    return agent


def test_only_the_launch_names_the_host(ssh_backend, agent):
    sandbox = ssh_backend.sandbox
    agent.set_script("ab12.apply.1", "echo thinking; wait_barrier never")
    started = sandbox.get_output(
        "dispatch", "start", *DISPATCH_ARGUMENTS, "--host", "box", stdin="Go."
    )
    assert started == "dispatched ab12/apply (host box)"
    agent.wait_for_invocation("ab12 apply")
    wait_until(lambda: sandbox.get_output("dispatch", "logs", *DISPATCH_ARGUMENTS) == "thinking")
    ssh_backend.host.proxy.disconnect()
    status = sandbox.get_json("dispatch", "status", *DISPATCH_ARGUMENTS)
    assert (status["state"], status["host"], status["note"][:11]) == (
        "running",
        "box",
        "unreachable",
    )
    ssh_backend.host.proxy.restore_traffic()
    assert (
        sandbox.get_output("dispatch", "kill", *DISPATCH_ARGUMENTS)
        == "killed ab12/apply (host box)"
    )
    sandbox.run_fab("dispatch", "restart", *DISPATCH_ARGUMENTS)
    assert sandbox.get_output("dispatch", "wait", *DISPATCH_ARGUMENTS) == "done"
    assert (sandbox.read_file("src/ab12.txt"), agent.read_prompt("ab12.apply.2")) == (
        "turn 2\n",
        "Go.",
    )


def test_fab_run_executes_stages_on_host(ssh_backend, agent):
    sandbox = ssh_backend.sandbox
    sandbox.add_change("cd34", "other", stage="apply")
    sandbox.commit_all()
    sandbox.run_fab("run", "ab12", "cd34", "--host", "box", "--until", "hydrate")
    assert (
        agent.list_invocations("ab12")
        == agent.list_invocations("cd34")
        == ["apply", "review", "hydrate"]
    )
    assert len(list(sandbox.worktree_root.glob("*/src/*.txt"))) == 2
    assert ssh_backend.host.proxy.connection_count == 1
    wait_until_host_clean(ssh_backend.host.root)


def kill_at_git_call(backend, number, *args):
    """Run fab, and kill it as the nth call of git, here or on the host, returns. True if it did."""
    sandbox, real = (
        backend.sandbox,
        shutil.which("git", path=backend.sandbox.env["PATH"].split(":")[1]),
    )
    count, pid = sandbox.write_file(sandbox.base / "count", ""), sandbox.base / "pid"
    shim = f"""{real} "$@"; code=$?; echo >>{count}
        [ $(wc -l <{count}) != {number} ] || kill -s KILL $(cat {pid}); exit $code"""
    sandbox.write_script("git", shim)
    backend.host.write_script("git", shim)
    process = sandbox.run(
        "sh", "-c", f'echo $$ >{pid}; exec fab "$@"', "sh", *args, stdin="Go.", code=None
    )
    count.write_text("\n" * 1000)
    assert process.returncode in (0, -signal.SIGKILL), process.stderr
    return bool(process.returncode)


@pytest.mark.parametrize("step", [5, pytest.param(1, marks=pytest.mark.system)])
def test_a_kill_at_any_point_of_collection_loses_nothing(ssh_backend, agent, step):
    agent.set_script(
        "any.apply",
        "echo said; echo more >>.gitignore; rm fab/project/*.md; make_edits; write_success",
    )
    ssh_backend.sandbox.run_fab(
        "dispatch", "start", *DISPATCH_ARGUMENTS, "--host", "box", stdin="Go."
    )
    wait_until(lambda: list(ssh_backend.host.root.glob("attempts/*/over")))
    for number in itertools.count(step, step):
        if not kill_at_git_call(ssh_backend, number, "dispatch", "wait", *DISPATCH_ARGUMENTS):
            break
        assert ssh_backend.observation.is_running
    assert number > 5
    assert (ssh_backend.observation.state, ssh_backend.log_text, agent.list_invocations()) == (
        "done",
        "said\n",
        ["ab12 apply"],
    )
    assert ssh_backend.sandbox.read_file(".gitignore").count("more") == 1
    changed = ssh_backend.sandbox.run_git("status", "--porcelain").split("\n")
    assert [line[:2] for line in changed] == [" M", " D", "??", "??"]


@pytest.mark.system
def test_a_kill_at_any_point_of_a_launch_runs_it_once_or_never(ssh_backend, agent):
    agent.set_script("any.apply", "echo $n >>runs; write_success")
    runs = ssh_backend.sandbox.write_file("runs", "")
    for number in itertools.count(1):
        killed = kill_at_git_call(
            ssh_backend, number, "dispatch", "start", *DISPATCH_ARGUMENTS, "--host", "box"
        )
        if ssh_backend.observation:
            assert ssh_backend.sandbox.get_output("dispatch", "wait", *DISPATCH_ARGUMENTS) in (
                "done",
                "orphaned",
            )
        assert len(runs.read_text().split()) == len(agent.list_invocations())
        if not killed:
            break
    assert number > 8 and ssh_backend.observation.state == "done"


def test_two_processes_can_collect_concurrently(ssh_backend, agent):
    agent.set_script(
        "any.apply", "echo said; wait_barrier go; echo more >>.gitignore; write_success"
    )
    ssh_backend.sandbox.run_fab(
        "dispatch", "start", *DISPATCH_ARGUMENTS, "--host", "box", stdin="Go."
    )
    waits = [
        ssh_backend.sandbox.spawn("fab", "dispatch", "wait", *DISPATCH_ARGUMENTS) for _ in range(2)
    ]
    wait_until(lambda: len(list(ssh_backend.host.root.glob("bells/*"))) == 2)
    agent.release_barrier("go")
    assert [wait.communicate() for wait in waits] == [("done\n", "")] * 2
    assert (ssh_backend.log_text, ssh_backend.sandbox.read_file(".gitignore").count("more")) == (
        "said\n",
        1,
    )
    wait_until(lambda: not list(ssh_backend.host.root.glob("bells/*")))


def test_host_check_lists_missing_programs(create_backend, ssh_backend, agent):
    create_backend("ssh", "bare")
    create_backend("ssh", "down").host.proxy.disconnect()
    grid = {"ssh": "box", "slurm": {"partition": "cpu"}, "slots": 200}
    agent.write_config(
        hosts={name: {"ssh": name} for name in ("box", "bare", "down")} | {"grid": grid}
    )
    assert "grid  slurm  box   200    ~/fab-work" in ssh_backend.sandbox.get_output(
        "dispatch", "hosts"
    )
    problems = {
        h["name"]: h["lacks"]
        for h in ssh_backend.sandbox.get_json("dispatch", "hosts", "--check", code=1)
    }
    assert problems["box"] == []
    assert problems["bare"] == [
        "`scripted` is not on PATH; install it, or add its directory to `path`"
    ]
    assert problems["down"][0].startswith("unreachable: cannot connect to down")
    assert [line.split("`")[1] for line in problems["grid"]] == ["sbatch", "scancel", "squeue"]


def configure_host(sandbox, name="box", **host):
    sandbox.write_config(hosts={name: host})
    return get_host(read_config(Project(sandbox.root)), name)


def test_slurm_options_become_flags(current_repo):
    options = {"time": "4:00:00", "cpus_per_task": 2, "exclusive": True, "hold": False}
    host_spec = configure_host(current_repo, slurm=options).spec
    assert host_spec.sbatch_options == ("--time=4:00:00", "--cpus-per-task=2", "--exclusive")
    assert HostSpec.from_dict(host_spec.to_dict()) == host_spec
    assert (
        HostSpec.from_dict(configure_host(current_repo, slurm={}).to_location()).sbatch_options
        == ()
    )


@pytest.mark.parametrize(
    ("host", "message"),
    [
        ({"slots": 2}, "config.yaml:2: hosts.box needs `ssh`, `slurm` or both"),
        ({"ssh": "-p 2222 box"}, "put options in ~/.ssh/config"),
        ({"ssh": "box", "root": "$HOME/x"}, "hosts.box.root should start with"),
        ({"ssh": "box", "env": ["A=b"]}, "names only"),
        ({"slurm": {"array": "1-9"}}, "hosts.box.slurm.array cannot be set"),
        ({"slurm": {"p": "cpu"}}, "long option"),
        ({"name": "local", "ssh": "box"}, "is the name of this machine"),
    ],
)
def test_a_bad_host_is_refused_with_its_line(current_repo, host, message):
    with pytest.raises(FabError, match=message):
        configure_host(current_repo, **host)


def test_an_envelope_reaches_a_host_once_though_the_first_answer_is_lost(ssh_backend, agent):
    sandbox, remote_root = ssh_backend.sandbox, ssh_backend.host.home / "my app"
    post = ("ab12", "--agent", "scout", "--summary", "-it's\n$(here)", "--blob", "blob")
    assert (
        "no `fab` on PATH"
        in sandbox.run_fab("bus", "post", *post[:5], "--remote", "box", code=1).stderr
    )
    shutil.copytree(sandbox.root, remote_root)
    blob = sandbox.write_file("blob", os.urandom(300_000)).read_bytes()
    posted, go = sandbox.base / "posted", sandbox.base / "go"
    ssh_backend.host.write_script(
        "fab", f'{FAB_EXECUTABLE} "$@"; : >{posted}; until [ -e {go} ]; do sleep 0.02; done'
    )
    sender = sandbox.spawn("fab", "dispatch", "send", *post, "--host", "box:~/my app")
    wait_until(posted.exists)
    ssh_backend.host.proxy.drop_connections()
    go.touch()
    assert sender.communicate() == ("R-001\n", "")
    (result,) = sandbox.get_json("bus", "manifest", "ab12", cwd=remote_root)
    assert result["summary"] == "-it's\n$(here)"
    assert (remote_root / result["blob"]).read_bytes() == blob
    assert ssh_backend.host.proxy.connection_count == 3


def test_run_names_and_saves_an_ignored_source_file(ssh_backend, agent):
    repo = ssh_backend.sandbox
    repo.write_file(".gitignore", ".fab-*\nlib/\n/fab/changes/\n")
    repo.run_git("rm", "-rq", "--cached", "fab/changes")
    repo.commit_all()
    agent.set_script(
        "any.apply", "make_edits; mkdir src/lib; cp $dir/intake.md src/lib/util.py && write_success"
    )
    output = repo.run_fab("run", "ab12", "--land", "--host", "box").stdout
    assert "git ignores src/lib/util.py" in output
    ref = repo.run_git("for-each-ref", "--format=%(refname)", "refs/fab/saved")
    assert repo.run_git("diff", "--name-only", "main", ref) == "src/lib/util.py"
