"""`fab message` and `fab attach` with the real CLIs, in the sandbox."""

import json
from itertools import dropwhile

import pytest

from tests.agents.test_real_run import NAME, WORK, prepare_change
from tests.support.events import filter_events, wait_for_event
from tests.support.mock_model import ShellReply, TextReply, script_replies
from tests.support.real_agents import RealAgents
from tests.support.sandbox import wait_until
from tests.support.tmux import TmuxServer

pytestmark = pytest.mark.agents

TEXT = "Prefer the zebra module."


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
def test_message_reaches_the_conversation_once_across_a_killed_run(repo, provider):
    prepare_change(repo, provider)
    messages_path = repo.root / ".fab-run/messages/ab12/1.md"
    wait = f"until [ -e {messages_path} ]; do sleep 0.1; done; sleep 1"

    def choose_reply(request):
        body = json.dumps(request.body)
        if TEXT not in body:
            return ShellReply(f": first-call; {wait if provider == 'claude' else 'sleep 200'}")
        return TextReply() if "echo hello" in body else WORK

    with RealAgents(repo) as agents:
        agents.model.script = choose_reply
        run = repo.spawn("fab", "run", "ab12", "--until", "review")
        wait_until(lambda: agents.model.requests, 120)
        run.kill()
        run.wait()
        repo.run_fab("message", "ab12", TEXT)
        output = repo.run_fab("run", "ab12", "--until", "review", "--json", timeout_s=200).stdout
    attempts = filter_events(map(json.loads, output.splitlines()), "worker-ended")
    interruptions = [] if provider == "claude" else ["message"]
    assert [each["outcome"] for each in attempts] == [*interruptions, "success", "success"]
    bodies = [json.dumps(each.body) for each in agents.model.requests]
    # A CLI may ask the model again while the first command is still running.
    later_bodies = list(dropwhile(lambda body: TEXT not in body, bodies))
    assert TEXT not in bodies[0]
    assert [body.count(TEXT) for body in later_bodies] == [1, 1, 1, 1]
    assert "first-call" in later_bodies[0]
    assert "An earlier worker has received" in bodies[-1]


@pytest.mark.parametrize("provider", ["claude", "codex"])
def test_message_is_typed_into_a_working_pane(repo, provider):
    prepare_change(repo, provider)

    def choose_reply(request):
        body = json.dumps(request.body)
        if TEXT not in body:
            return ShellReply("sleep 3")
        return TextReply() if "echo hello" in body else WORK

    with RealAgents(repo) as agents:
        agents.model.script = choose_reply
        run = repo.spawn("fab", "run", "ab12", "--pane", "--until", "apply", "--json")
        wait_for_event(run, "prompt-delivered")
        repo.run_fab("message", "ab12", TEXT)
        output, _ = run.communicate(timeout=120)
    attempts = filter_events(map(json.loads, output.splitlines()), "worker-ended")
    assert [each["outcome"] for each in attempts] == ["success"]
    assert json.dumps(agents.model.requests[-1].body).count(TEXT) == 1


@pytest.mark.parametrize("provider", ["claude", "codex"])
def test_attach_resumes_the_conversation_in_the_sandbox(repo, provider):
    tmux_server = TmuxServer(repo)
    prepare_change(repo, provider)
    with RealAgents(repo) as agents:
        agents.model.script = script_replies(WORK, TextReply("The greeting exists."))
        repo.run_fab("run", "ab12", "--until", "apply")
        agents.model.script = script_replies(ShellReply('echo "$FAB_SANDBOX" >attached.txt'))
        pane_id = tmux_server.open_pane("fab attach ab12", cwd=repo.root).id
        wait_until(lambda: "The greeting exists." in tmux_server.capture_screen(pane_id), 60)
        repo.run_fab("pane", "deliver", pane_id, "--text", TEXT)
        path = repo.worktree_root / NAME / "attached.txt"
        assert wait_until(lambda: path.exists() and path.read_text(), 60).strip()
    assert "echo hello" in json.dumps(agents.model.requests[-1].body)
