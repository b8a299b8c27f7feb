import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.scripted_agent import ScriptedAgent
from tests.support.sshd import LoopbackHost, LoopbackServer

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc and uses flock(1)")


def run_chaos(*args):
    command = [sys.executable, "-m", "bench.chaos", *args]
    completed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


@pytest.mark.slow
def test_three_changes_land_despite_injected_faults():
    output = run_chaos("--changes", "3", "--faults", "16", "--no-root")
    assert "3 changes, 16 faults" in output
    assert "full disk: skipped" in output


@pytest.mark.system
@pytest.mark.timeout(600)
def test_six_changes_land_despite_every_kind_of_fault():
    output = run_chaos("--changes", "6", "--faults", "45")
    assert "6 changes, 45 faults" in output
    assert "skipped" not in output
    assert "careless actions: 12 of 12 kinds" in output


def test_run_continues_after_host_outage_between_stages(repo):
    repo.add_change()
    agent, down_marker = ScriptedAgent(repo), repo.base / "down"
    hook = {"apply": {"post": f"until [ -e {down_marker} ]; do sleep 0.02; done"}}
    agent.write_config(hosts={"box": {"ssh": "box"}}, stage_hooks=hook)
    repo.commit_all()
    with closing(LoopbackServer(repo.base)) as server, LoopbackHost(repo, server) as host:
        shutil.copy(repo.bin / "scripted", host.bin)
        run = repo.spawn("fab", "run", "ab12", "--host", "box", "--json")
        events = map(json.loads, run.stdout)
        next(
            event
            for event in events
            if event["event"] == "stage-finished" and event["stage"] == "apply"
        )
        host.proxy.disconnect()
        down_marker.touch()
        assert "box" in next(event for event in events if event["event"] == "waiting")["message"]
        host.proxy.restore_traffic()
        run.communicate()
    assert run.returncode == 0
    assert agent.list_invocations("ab12") == ["apply", "review", "hydrate"]
