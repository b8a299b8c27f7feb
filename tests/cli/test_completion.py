import fcntl
import os
import pty
import select
import termios

import pytest

from fab.cli.completion import list_completions
from tests.support.sandbox import wait_until

SHELLS = {
    "bash": ("bash --norc --noprofile -i", 'eval "$(fab shell-init bash)"'),
    "zsh": ("zsh -f -i", 'eval "$(fab shell-init zsh)"'),
    "fish": ("fish --no-config -i", "fab completion fish | source"),
}


def set_controlling_terminal():
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def test_completions_depend_on_previous_words(current_repo):
    current_repo.add_change("ab12", "add-thing")
    for line, expected in {
        "resol": ["resolve", "resolve-agent"],
        "help-": [],
        "config u": ["unset", "upgrade"],
        "config re": [],
        "config show run.ve": ["run.verify", "run.verify_jobs", "run.verify_timeout"],
        "config upgrade --": ["--all", "--check", "--help", "--project", "--system"],
        "status start ": ["260101-ab12-add-thing", "ab12"],
        "status start ab12 rev": ["review", "review-pr"],
        "agent --model m --print ap": ["apply"],
        "agent --provider = c": ["claude", "codex"],
        "agent apply ": [],
        "help conf": ["config"],
        "shell-init z": ["zsh"],
        "nonsense ": [],
    }.items():
        *previous_words, incomplete = line.split(" ")
        assert list_completions(previous_words, incomplete) == expected, line


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(name, marks=pytest.mark.system) for name in ("zsh", "fish"))]
)
def test_tab_completes_changes_and_stages_in_a_real_shell(repo, shell):
    if shell != "bash":
        repo.link_program(shell)
    name = repo.add_change("ab12", "it's $(touch pwned)").name
    command, setup_command = SHELLS[shell]
    terminal, child_terminal = pty.openpty()
    streams = {"stdin": child_terminal, "stdout": child_terminal, "stderr": child_terminal}
    repo.spawn(
        *command.split(), preexec_fn=set_controlling_terminal, env={"TERM": "dumb"}, **streams
    )
    os.close(child_terminal)

    def drain_and_check_file(path):
        while select.select([terminal], [], [], 0)[0]:
            os.read(terminal, 65536)
        return (repo.root / path).exists()

    try:
        os.write(terminal, f"{setup_command}; touch loaded\r".encode())
        wait_until(lambda: drain_and_check_file("loaded"))
        os.write(terminal, b"fab statu\tadvan\t2601\tint\t> out 2>&1; touch ended\r")
        wait_until(lambda: drain_and_check_file("ended"))
    finally:
        os.close(terminal)
    status_text = repo.read_file(f"fab/changes/{name}/.status.yaml")
    assert "intake: ready" in status_text, repo.read_file("out")
    assert not (repo.root / "pwned").exists()


def test_an_unknown_shell_is_a_usage_error(sandbox):
    assert "bash" in sandbox.run_fab("shell-init", "csh", code=2).stderr
