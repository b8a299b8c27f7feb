"""An isolated environment for a test or benchmark: its own HOME, PATH and tmux socket."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

FAB_EXECUTABLE = Path(sys.executable).with_name("fab")
# The only programs of this machine that a sandbox can reach, so no agent CLI is ever among them.
TOOLS = """
    awk base64 basename bash bwrap cat chmod cmp cp cut date dd diff dirname env false find git grep
    head id kill ln ls mkdir mkfifo mktemp mv nohup od printf ps pwd readlink rm rmdir sed seq
    setsid sh sleep sort stat stty tail tar tee test timeout tmux touch tr true uname wc xargs yes
"""
INTAKE_TEMPLATE = """\
# Intake: {title}

## What Changes

{title}.

## Assumptions

| # | Grade | Decision | Rationale | Scores |
|---|-------|----------|-----------|--------|
| 1 | Certain | Keep it small | It is enough | S:90 R:90 A:90 D:90 |
"""


def create_tool_directory(path):
    """Create the directory `path` with symlinks to `TOOLS`, fab and Python, and return it."""
    path.mkdir()
    for name in TOOLS.split():
        if executable := shutil.which(name):
            (path / name).symlink_to(executable)
    (path / "fab").symlink_to(FAB_EXECUTABLE)
    (path / "python3").symlink_to(os.path.realpath(sys.executable))
    return path


def wait_until(condition, timeout_s=30.0):
    """Poll `condition` until it is truthy and return its value, or fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.01)
    return value


def is_process_alive(pid):
    """Return True if the process `pid` exists and is not a zombie."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Sandbox:
    """A temporary directory and environment in which commands run, by default in `root`.

    `close` kills every process that has this sandbox's `SANDBOX_MARKER` in its environment.
    """

    def __init__(self, tool_directory=None):
        # Short, because a socket path is limited to about 100 bytes.
        self.base = Path(tempfile.mkdtemp(prefix="fab-", dir="/tmp")).resolve()
        self.root, self.home, self.bin = (self.base / name for name in ("repo", "home", "bin"))
        for path in (self.root, self.home, self.bin, self.base / "tmp"):
            path.mkdir()
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{self.bin}:{tool_directory or create_tool_directory(self.base / 'tools')}",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/sh",
            "TERM": "xterm-256color",
            "TMPDIR": str(self.base / "tmp"),
            "TMUX_TMPDIR": str(self.base),
            "GIT_CONFIG_NOSYSTEM": "1",
            "SANDBOX_MARKER": self.base.name,
        }
        self.children = []
        self._preexisting_processes = set(psutil.process_iter())

    @property
    def worktree_root(self):
        return self.root.with_name(f"{self.root.name}.worktrees")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.kill_processes()
        shutil.rmtree(self.base, ignore_errors=True)

    def kill_processes(self):
        """Kill the sandbox's processes, including any that they start meanwhile."""
        for _ in range(100):
            processes = self.list_processes()
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL)
            if not processes:
                break
            time.sleep(0.005)
        for child in self.children:
            child.kill()
            with child:
                pass

    def list_processes(self):
        """Return the processes that have this sandbox's marker in their environment."""
        processes = []
        for process in set(psutil.process_iter()) - self._preexisting_processes:
            with contextlib.suppress(psutil.Error):
                has_marker = process.environ().get("SANDBOX_MARKER") == self.base.name
                if has_marker and process.pid != os.getpid():
                    processes.append(process)
        return processes

    def run(self, *argv, stdin="", code=0, cwd=None, env=None, timeout_s=120):
        """Run `argv` to completion, and assert that it exits with `code` and prints no traceback.

        `code=None` accepts any exit code.
        """
        completed = subprocess.run(
            [str(arg) for arg in argv],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=cwd or self.root,
            env=self.env | (env or {}),
            timeout=timeout_s,
        )
        description = (
            f"{argv} exited {completed.returncode}\n{completed.stdout}\n{completed.stderr}"
        )
        assert "Traceback (most recent call last)" not in completed.stderr, description
        assert code is None or completed.returncode == code, description
        return completed

    def spawn(self, *argv, cwd=None, env=None, **options):
        """Start `argv` with its output piped. `options` override the arguments of `Popen`."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        child = subprocess.Popen(
            [str(arg) for arg in argv],
            text=True,
            cwd=cwd or self.root,
            env=self.env | (env or {}),
            **(pipes | options),
        )
        self.children.append(child)
        return child

    def run_fab(self, *args, **options):
        return self.run("fab", *args, **options)

    def get_output(self, *args, **options):
        """Run a fab command, and return its stdout without the final newline."""
        return self.run_fab(*args, **options).stdout.removesuffix("\n")

    def get_json(self, *args, **options):
        """Run a fab command with `--json`, and return its parsed output."""
        return json.loads(self.run_fab(*args, "--json", **options).stdout)

    def run_git(self, *args, **options):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        return self.run("git", *identity, *args, **options).stdout.removesuffix("\n")

    def commit_all(self, message="Work", cwd=None):
        self.run_git("add", "-A", cwd=cwd)
        self.run_git("commit", "-q", "--allow-empty", "-m", message, cwd=cwd)

    def write_file(self, path, text):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def read_file(self, path):
        return (self.root / path).read_bytes().decode()

    def write_script(self, name, body, interpreter="/bin/sh"):
        """Create the executable `name` on the sandbox's PATH, and return its path."""
        path = self.write_file(self.bin / name, f"#!{interpreter}\n{body}\n")
        path.chmod(0o755)
        return path

    def link_program(self, name):
        """Add this machine's program `name` to the sandbox's PATH."""
        executable = shutil.which(name)
        assert executable, f"{name} is not installed"
        (self.bin / name).symlink_to(executable)

    def write_config(self, **sections):
        """Write `sections` to the project's config.yaml, with each value as JSON."""
        sections = {"project": {"name": "sample"}} | sections
        lines = (f"{key}: {json.dumps(value)}\n" for key, value in sections.items())
        self.write_file("fab/project/config.yaml", "".join(lines))

    def create_project(self, git=True):
        """Create a fab project in `root`, committed if `git` is true, and return `self`."""
        self.write_config()
        self.write_file("fab/project/constitution.md", "# Constitution\n")
        self.write_file("fab/changes/archive/.gitkeep", "")
        self.write_file(".gitignore", ".fab-*\n!fab/.fab-version\n.status.yaml.lock\n")
        if git:
            # Without the sample hooks, which are most of a new repository's files.
            self.run_git("init", "-q", "-b", "main", "--template=")
            for name in ("hooks", "info"):
                (self.root / ".git" / name).mkdir()
            self.commit_all("Start")
        return self

    def add_change(self, change_id="ab12", slug="add-thing", stage="intake", extra=""):
        """Write a change that passes the score gate, and return its directory.

        `stage` is the active stage, and `extra` is YAML to insert into the status file.
        """
        name = f"260101-{change_id}-{slug}"
        stages = ["intake", "apply", "review", "hydrate", "ship", "review-pr"]
        states = ["done"] * stages.index(stage) + ["active"] + ["pending"] * 5
        progress = "".join(f"    {a}: {b}\n" for a, b in zip(stages, states, strict=False))
        self.write_file(
            f"fab/changes/{name}/intake.md", INTAKE_TEMPLATE.format(title=slug.replace("-", " "))
        )
        return self.write_file(
            f"fab/changes/{name}/.status.yaml",
            f"id: {change_id}\nname: {name}\ncreated: 2026-01-01T00:00:00Z\ncreated_by: test\n"
            f"change_type: feat\nissues: []\nprogress:\n{progress}"
            "plan:\n    generated: false\n    task_count: 0\n    acceptance_count: 0\n"
            "    acceptance_completed: 0\n"
            "confidence:\n    certain: 0\n    confident: 0\n    tentative: 0\n    unresolved: 0\n"
            f"    score: 0.0\nstage_metrics: {{}}\nprs: []\n{extra}"
            "last_updated: 2026-01-01T00:00:00Z\n",
        ).parent
