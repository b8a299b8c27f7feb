"""Verifying any commit in a clean checkout of it, away from every change's worktree."""

import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from anyio import to_thread

from fab.config.cascade import Config
from fab.events.log import EventLog
from fab.execution.isolation import build_environment
from fab.execution.user_commands import CommandFailure, run_verification
from fab.execution.verification_cache import VerificationCache
from fab.execution.verification_lock import lock_verification
from fab.execution.worktree_lifecycle import run_setup, run_teardown
from fab.project import Project
from fab.worktrees import objects
from fab.worktrees.managed import Worktree
from fab.worktrees.scratch import lock_scratch_worktree
from supervisor import dispatch as supervise
from supervisor.dispatch_paths import Dispatch, list_dispatched_changes
from supervisor.errors import FabError
from supervisor.system.watcher import EventWatcher
from supervisor.text import truncate_line

# The dispatches of a scratch worktree are filed under this, in place of a change's id.
_SCRATCH_ID = "scratch"
_HANG_FACTOR, _HANG_MARGIN_S = 10, 20


class CleanVerifier:
    """The verifications that one run makes in the scratch worktrees of `checkout`."""

    def __init__(
        self, checkout: Project, config: Config, watcher: EventWatcher, event_log: EventLog
    ) -> None:
        self.cache = VerificationCache(checkout, config)
        self.base_failures: dict[str, CommandFailure | None] = {}
        """The result of `verify_base`, by commit."""
        self._checkout, self._config = checkout, config
        self._watcher, self._event_log = watcher, event_log
        self._base_locks = defaultdict[str, anyio.Lock](anyio.Lock)
        self._reported_commands: set[str] = set()
        self._durations_s: dict[str, float] = {}
        self._timed_out_trees: set[str] = set()

    def get_hang_timeouts(self) -> dict[str, int]:
        """Return a shorter timeout for each command that has passed in a clean checkout.

        These apply where a hang is likely, which would otherwise delay the whole queue.
        """
        limit_s = self._config.get("run.verify_timeout") or math.inf
        return {
            command: math.ceil(min(limit_s, _HANG_FACTOR * duration_s + _HANG_MARGIN_S))
            for command, duration_s in self._durations_s.items()
        }

    async def verify_commit(
        self,
        commit: str,
        commands: Sequence[str],
        *,
        is_alone: bool = False,
        may_hang: bool = False,
    ) -> CommandFailure | None:
        """Run set-up and `commands` on `commit`, unless its tree has passed them before.

        With `is_alone`, no other verification in the repository runs meanwhile. With `may_hang`,
        or if the tree has timed out before, `get_hang_timeouts` applies.
        """
        if not commands:
            return None
        tree = await to_thread.run_sync(self._get_tree, commit)
        if self.cache.has_passed(tree, commands, is_clean=True):
            return None
        config, watcher = self._config, self._watcher
        async with (
            lock_verification(self._checkout, is_alone=is_alone),
            self._check_out(commit) as scratch,
        ):
            dispatch = Dispatch(scratch.project.root, _SCRATCH_ID, "verify")
            if failure := await run_setup(config, watcher, scratch, _SCRATCH_ID):
                return failure
            may_hang = may_hang or tree in self._timed_out_trees
            timeouts_s, start_s = self.get_hang_timeouts() if may_hang else None, time.monotonic()
            failure = await run_verification(
                dispatch, commands, config, watcher, build_environment(scratch), timeouts_s
            )
            duration_s = time.monotonic() - start_s
        if failure is None:
            self.cache.record_pass(tree, commands, is_clean=True)
            for command in commands:
                self._durations_s[command] = max(duration_s, self._durations_s.get(command, 0))
        elif failure.has_timed_out:
            self._timed_out_trees.add(tree)
        return failure

    async def verify_base(self, commit: str) -> CommandFailure | None:
        """Return the failure of `run.verify` on `commit`, which is verified once in this run."""
        async with self._base_locks[commit]:
            if commit not in self.base_failures:
                commands = list(self._config.get("run.verify") or ())
                first = await self.verify_commit(commit, commands)
                failure = first and await self.verify_commit(commit, commands, is_alone=True)
                self.base_failures[commit] = failure
                if failure:
                    self._report_base_failure(commit, failure)
                elif first:
                    self.report_flaky(first)
        return self.base_failures[commit]

    async def verify_base_early(self, revision: str) -> None:
        """Call `verify_base` before a change needs it. An error is left for that change to meet."""
        if self._config.get("run.verify"):
            with suppress(FabError, OSError):
                git = await to_thread.run_sync(objects.open_repository, self._checkout)
                await self.verify_base(await to_thread.run_sync(git, "rev-parse", revision))

    async def is_base_failure(self, commit: str, failure: CommandFailure) -> bool:
        """Return True if the base `commit` fails at the same command, with the same exit code."""
        if failure.command not in (self._config.get("run.verify") or ()):
            return False
        return str(await self.verify_base(commit)) == str(failure)

    def report_flaky(self, failure: CommandFailure, **subject: object) -> None:
        """Record that the command of `failure` passed when rerun. `subject` names its change."""
        message = truncate_line(f"flaky: {failure}, and passed when it was rerun alone", 300)
        self._event_log.emit_event(
            "verification-flaky", message, command=failure.command, output=failure.output, **subject
        )

    def _report_base_failure(self, commit: str, failure: CommandFailure) -> None:
        if failure.command not in self._reported_commands:
            self._reported_commands.add(failure.command)
            message = (
                f"the base commit {commit[:10]} fails verification without any change: {failure}; "
                f"its last output: {failure.output.rpartition('\n')[2] or '(none)'}"
            )
            self._event_log.emit_event("warning", truncate_line(message, 500))

    def _get_tree(self, commit: str) -> str:
        return objects.get_tree(objects.open_repository(self._checkout), commit)

    @asynccontextmanager
    async def _check_out(self, commit: str) -> AsyncIterator[Worktree]:
        """Yield a clean checkout of `commit`, and leave nothing running in it."""
        with lock_scratch_worktree(self._checkout) as scratch:
            root = await to_thread.run_sync(lambda: scratch.project.root)
            # A run that was killed may have left these.
            for change_id in list_dispatched_changes(root):
                await supervise.kill_change_workers(root, change_id)
            await to_thread.run_sync(scratch.reset, commit)
            try:
                yield scratch
            finally:
                with anyio.CancelScope(shield=True):
                    arguments = (self._config, self._watcher, scratch, _SCRATCH_ID)
                    await supervise.kill_dispatch(Dispatch(root, _SCRATCH_ID, "verify"))
                    if warning := await run_teardown(*arguments):
                        self._event_log.emit_event("warning", warning)
                    await supervise.kill_change_workers(root, _SCRATCH_ID)
