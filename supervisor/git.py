"""The only module that runs git. Calls block, so async code makes them from a thread."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import IO, Any

from supervisor import timestamps
from supervisor.errors import FabError

REMOTE_TIMEOUT_S = 600.0
_REMOTE_SUBCOMMANDS = ("fetch", "push", "ls-remote")
# A git hook that calls fab exports these, which would direct every call to the hook's own tree.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")


class GitError(FabError):
    """A git command that failed, or a missing git executable."""


@dataclass(frozen=True)
class Git:
    """A runner of git commands in `cwd`. It never prompts, and takes no optional locks."""

    cwd: Path
    settings: tuple[str, ...] = ()
    """`NAME=VALUE` entries that override git's configuration."""
    variables: tuple[tuple[str, str], ...] = ()
    """Environment variables for every command, such as `GIT_DIR`."""
    timeout_s: float | None = None
    """The timeout of commands that do not contact a remote."""

    def run(
        self, *args: str | Path, stdin: str = "", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run a command and return the completed process, whatever its exit code."""
        process = self._run_process(args, env, os.fsencode(stdin))
        output, errors = os.fsdecode(process.stdout), os.fsdecode(process.stderr)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def run_binary(
        self,
        *args: str | Path,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> bytes:
        """Run a command that must succeed, on bytes or on open files, such as packs."""
        input_bytes, source = (stdin, PIPE) if isinstance(stdin, bytes) else (None, stdin)
        process = self._run_process(args, env, input_bytes, stdin=source, stdout=stdout or PIPE)
        if process.returncode:
            raise self._create_error(args, os.fsdecode(process.stderr).strip())
        return process.stdout or b""

    def _run_process(
        self,
        args: Sequence[str | Path],
        env: Mapping[str, str] | None,
        input_bytes: bytes | None,
        **streams: Any,
    ) -> subprocess.CompletedProcess[Any]:
        inherited = {
            name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES
        }
        noninteractive = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LANGUAGE": "en"}
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | streams
        settings = [argument for setting in self.settings for argument in ("-c", setting)]
        timeout_s = REMOTE_TIMEOUT_S if args[0] in _REMOTE_SUBCOMMANDS else self.timeout_s
        try:
            child: subprocess.Popen[Any] = subprocess.Popen(
                ["git", "-C", self.cwd, "-c", "core.quotePath=false", *settings, *args],
                env={**inherited, **noninteractive, **dict(self.variables), **(env or {})},
                # Ctrl-C at the terminal must not interrupt a commit or a merge.
                start_new_session=True,
                **streams,
            )
        except FileNotFoundError:
            raise GitError("git is not on PATH; install it") from None
        with child:
            try:
                output = child.communicate(input_bytes, timeout_s)
            except subprocess.TimeoutExpired:
                duration = timestamps.format_duration(timeout_s or 0)
                cause = f"timed out after {duration}; check that the remote answers"
                raise self._create_error(args, cause) from None
            finally:
                if child.returncode is None:
                    # The group includes git's ssh. On SIGTERM, git removes its lock files.
                    os.killpg(child.pid, signal.SIGTERM)
        return subprocess.CompletedProcess(child.args, child.returncode, *output)

    def _create_error(self, args: Sequence[str | Path], output: str) -> GitError:
        return GitError(f"`git {' '.join(map(str, args))}` failed in {self.cwd}: {output}")

    def __call__(
        self, *args: str | Path, stdin: str = "", env: Mapping[str, str] | None = None
    ) -> str:
        """Run a command that must succeed, and return its output without the last newline."""
        process = self.run(*args, stdin=stdin, env=env)
        if process.returncode:
            raise self._create_error(args, process.stderr.strip() or process.stdout.strip())
        return process.stdout.removesuffix("\n")

    def try_run(self, *args: str | Path) -> str | None:
        """Run a query and return its output, or None if git fails or is not installed."""
        try:
            return self(*args)
        except GitError:
            return None

    def list_paths(self, command: str, *args: str | Path) -> list[str]:
        """Run a command that lists paths, with `-z` so that any name survives."""
        return [path for path in self(command, "-z", *args).split("\0") if path]

    def resolve_commit(self, revision: str) -> str | None:
        """Return the id of the commit that `revision` names, or None."""
        return self.try_run(
            "rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        )

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Return True if `older` is `newer` or one of its ancestors."""
        return self.try_run("merge-base", "--is-ancestor", older, newer) is not None

    def list_worktrees(self) -> dict[Path, str | None]:
        """Map each worktree, the main one first, to its branch; None for a detached HEAD."""
        worktrees: dict[Path, str | None] = {}
        for entry in (self.try_run("worktree", "list", "--porcelain") or "").split("\n\n"):
            attributes = dict(line.partition(" ")[::2] for line in entry.splitlines())
            if "worktree" in attributes:
                branch = attributes.get("branch", "").removeprefix("refs/heads/")
                worktrees[Path(attributes["worktree"])] = branch or None
        return worktrees
