"""`fab top` in a real terminal of 80 by 24."""

import re
import sys

import pytest

from tests.support.sandbox import is_process_alive, wait_until
from tests.support.tmux import TmuxServer

pytestmark = pytest.mark.slow


class Screen:
    def __init__(self, sandbox, **env):
        self.server = TmuxServer(sandbox, columns=80, rows=24)
        self.pane = self.server.open_pane("fab top", env=env)

    def press_keys(self, *keys):
        self.server("send-keys", "-t", self.pane.id, *keys)

    def wait_for_pattern(self, pattern):
        try:
            wait_until(lambda: re.search(pattern, self.server.capture_screen(self.pane.id)), 60)
        except AssertionError:
            pytest.fail(f"{pattern} is not on:\n{self.server.capture_screen(self.pane.id)}")


def test_answer_question_then_retry_with_previous_flags(repo, agent):
    top = Screen(repo, NO_COLOR="1")
    top.wait_for_pattern("no changes")
    repo.add_change()
    agent.set_script(
        "ab12.apply.1", "write_result 'status: paused' 'question: Use [bold]x[/] or [/y]?'"
    )
    agent.set_script("ab12.review.1", 'write_rejection "[/]it is wrong"')
    repo.run_fab("run", "ab12", "--until", "review", code=1)
    top.wait_for_pattern(r"! ab12 add-thing .* question")
    top.press_keys("a")
    top.wait_for_pattern(r"Use \[bold\]x\[/\] or \[/y\]\? .*\n(.*\n)+.*enter: send")
    top.press_keys("x, quickly", "Enter")
    top.wait_for_pattern("answered ab12")
    top.wait_for_pattern(r"! ab12 add-thing .* stopped")
    top.press_keys("r")
    top.wait_for_pattern(r"ab12 add-thing +✓✓✓··· +review +done")
    top.wait_for_pattern(r"must fix: \[/\]it is wrong")
    assert "x, quickly" in agent.read_prompt("ab12.apply.2")
    assert "hydrate" not in agent.list_invocations("ab12")
    styled = top.server("capture-pane", "-p", "-e", "-t", top.pane.id)
    assert not re.search(r"\x1b\[(\d+;)*([349][0-8]|10\d)[;m]", styled)
    top.press_keys("q")
    wait_until(lambda: not is_process_alive(top.pane.pid))


def test_log_is_followed_and_kill_and_approve_need_confirmation(repo, agent):
    repo.add_change()
    log_script = (
        r"printf '\033]2;hacked\007\033[31m[red]one\n'; wait_barrier more; echo two; "
        r"wait_barrier never"
    )
    agent.set_script("ab12.apply", log_script)
    repo.spawn("fab", "run", "ab12")
    top, pid = Screen(repo), agent.wait_for_invocation("ab12 apply")
    top.wait_for_pattern(r"│ \[red\]one")
    agent.release_barrier("more")
    top.wait_for_pattern("│ two")
    assert top.server.get_variable(top.pane.id, "pane_title") != "hacked"
    top.press_keys("r")
    top.wait_for_pattern("a live run")
    top.press_keys("x")
    top.wait_for_pattern("Kill the worker of ab12")
    top.press_keys("n")

    request_script = "import fab.guard.approvals as a, fab.project as p; "
    request_script += "a.submit_request(p.require_project(), 'git push -f', 'history', '/')"
    repo.run(sys.executable, "-c", request_script, env={"FAB_WORKER_CHANGE": "ab12"})
    top.wait_for_pattern("! ab12 add-thing .* blocked")
    top.press_keys("g")
    top.wait_for_pattern("Let this run")
    assert '"approved"' not in repo.read_file(".fab-run/guard.jsonl")
    top.press_keys("y")
    top.wait_for_pattern("  ab12 add-thing .* running")
    assert '"approved"' in repo.read_file(".fab-run/guard.jsonl")

    assert is_process_alive(pid)
    top.press_keys("x")
    top.wait_for_pattern("Kill the worker of ab12")
    top.press_keys("y")
    wait_until(lambda: not is_process_alive(pid))


def test_pane_is_captured_and_selected_in_a_long_list(repo, agent):
    agent.write_config({"interactive_command": "echo on its screen; exec sleep 1000"})
    for number in range(60):
        repo.add_change(f"c{number:03}")
    top = Screen(repo)
    repo.run_fab("dispatch", "open", "c030", "apply", stdin="Work.", env=top.server.env)
    pane = repo.get_json("dispatch", "status", "c030", "apply", env=top.server.env)["pane"]
    top.wait_for_pattern("│ on its screen")
    top.press_keys("End")
    top.wait_for_pattern(r"CHANGE(.*\n)+  c059 add-thing .*\n╭─ c059")
    top.press_keys("Home")
    top.wait_for_pattern("╭─ c030")
    assert top.server.get_variable("main", "pane_id") != pane
    top.press_keys("Enter")
    wait_until(lambda: top.server.get_variable("main", "pane_id") == pane)
