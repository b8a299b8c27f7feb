"""Carrying out the merge queue's decisions for one branch, on behalf of every run.

The branch only ever moves forward, in one step, to a commit that has passed verification. Whether
a change has landed is always asked of git, so a leader can be killed at any instant.
"""

from collections.abc import Callable, Mapping, Sequence

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from fab.execution.context import RunContext
from fab.execution.failing_base import create_base_stop
from fab.execution.user_commands import CommandFailure
from fab.merge.queue_commits import CommitBuilder
from fab.merge.queue_entries import QueueEntry, Verdict, VerdictKind, edit_entries
from fab.merge.queue_policy import (
    BlameFirst,
    Chain,
    LandPrefix,
    Link,
    VerifyPrefixes,
    decide_queue_action,
    plan_chain,
)
from fab.run_state.model import StoppedError
from fab.worktrees import objects
from fab.worktrees.fast_forward import (
    OperationInProgressError,
    fast_forward_branch,
    find_operation,
    finish_interrupted_move,
)

type _Updates = Mapping[str, Mapping[str, object]]


class QueueLeader:
    """Lands the entries for `branch`. Verifications run in `tasks`, and call `wake` as they end."""

    def __init__(
        self, run: RunContext, branch: str, tasks: TaskGroup, wake: Callable[[], None]
    ) -> None:
        self._run, self._branch, self._ref = run, branch, f"refs/heads/{branch}"
        self._tasks, self._wake = tasks, wake
        self._builder: CommitBuilder | None = None
        self._tip = ""
        self._unlanded_commits: set[str] = set()
        # Both by the chain's commit, and by whether it is verified alone.
        self._results: dict[tuple[str, bool], CommandFailure | None] = {}
        self._jobs: dict[tuple[str, bool], anyio.CancelScope] = {}
        self._first_failures: dict[str, CommandFailure] = {}

    async def advance_queue(self, entries: Sequence[QueueEntry]) -> None:
        """Take the next step with `entries`, which are all those of live runs for the branch."""
        operation = await to_thread.run_sync(find_operation, self._run.project, self._ref)
        if operation:
            delay = {"delay": f"{operation}; finish or abort it to let this land"}
            waiting = (entry.id for entry in entries if not entry.verdict)
            return await self._update(entries, dict.fromkeys(waiting, delay | {"needs_user": True}))
        chain = await to_thread.run_sync(self._plan_chain, entries)
        await self._update(entries, _describe_chain(entries, chain))
        if chain.verdicts:
            return None
        keys = [(link.commit, chain.is_alone) for link in chain.links]
        results = [self._results[key] is None if key in self._results else None for key in keys]
        running = [length for length, key in enumerate(keys, 1) if key in self._jobs]
        match decide_queue_action(results, running, self._run.config.get("run.verify_jobs")):
            case LandPrefix(length):
                await self._land_links(entries, chain.links[:length])
            case BlameFirst():
                await self._blame_entry(chain.links[0].entry, keys[0])
            case VerifyPrefixes(lengths):
                for key in self._jobs.keys() - {keys[length - 1] for length in lengths}:
                    self._jobs.pop(key).cancel()
                for length in sorted(lengths.difference(running)):
                    self._jobs[key := keys[length - 1]] = scope = anyio.CancelScope()
                    self._tasks.start_soon(self._verify_links, chain.links[:length], key, scope)
                return None
        return self._wake()

    def _plan_chain(self, entries: Sequence[QueueEntry]) -> Chain:
        builder = self._builder = self._builder or CommitBuilder(self._run.project)
        finish_interrupted_move(self._run.project)
        if (tip := builder.git("rev-parse", self._ref)) != self._tip:
            self._tip = tip
            self._unlanded_commits.clear()
        landed = {}
        for entry in entries:
            if entry.verdict or entry.commit in self._unlanded_commits:
                continue
            if commit := builder.find_landing(entry, tip):
                landed[entry.id] = Verdict(kind=VerdictKind.LANDED, commit=commit)
            else:
                self._unlanded_commits.add(entry.commit)
        if landed:
            return Chain(verdicts=landed)
        is_failing = bool(self._run.verifier.base_failures.get(tip))
        return plan_chain(
            entries, tip, builder.merge_entry, builder.get_paths, is_tip_failing=is_failing
        )

    async def _verify_links(
        self, links: Sequence[Link], key: tuple[str, bool], scope: anyio.CancelScope
    ) -> None:
        (commit, is_alone), last, verifier = key, links[-1].entry, self._run.verifier
        commands = list(dict.fromkeys(each for link in links for each in link.entry.commands))
        subject = {"change": last.id, "name": last.name}
        with scope:
            if commands:
                others = f", with the {len(links) - 1} before it" * (len(links) > 1)
                message = f"verifying the merge into {self._branch}{others}" + ", alone" * is_alone
                self._run.event_log.emit_event("verifying", message, **subject)
            failure = await verifier.verify_commit(commit, commands, is_alone=is_alone)
            first = self._first_failures.pop(last.id, None) if is_alone else None
            if first and not failure and first.command in commands:
                verifier.report_flaky(first, **subject)
            if failure and is_alone:
                await verifier.is_base_failure(self._tip, failure)
            self._results[key] = failure
            if self._jobs.get(key) is scope:
                del self._jobs[key]
            self._wake()

    async def _blame_entry(self, entry: QueueEntry, key: tuple[str, bool]) -> None:
        failure, tip = self._results.pop(key), self._tip
        assert failure
        if not key[1]:
            self._first_failures[entry.id] = failure
            return await self._update([entry], {entry.id: {"suspect_tip": tip}})
        verdict = Verdict(
            kind=VerdictKind.FAILURE, commit=tip, failure=str(failure), output=failure.output
        )
        if await self._run.verifier.is_base_failure(tip, failure):
            verdict = Verdict(kind=VerdictKind.STOP, stop=create_base_stop(tip, failure))
        return await self._update([entry], {entry.id: {"verdict": verdict}})

    async def _land_links(self, entries: Sequence[QueueEntry], links: Sequence[Link]) -> None:
        commit, verdicts = links[-1].commit, {}
        try:
            arguments = (self._run.project, self._ref, self._tip, commit)
            if await to_thread.run_sync(fast_forward_branch, *arguments):
                self._tip = commit
                kind = VerdictKind.LANDED
                verdicts = {link.entry.id: Verdict(kind=kind, commit=link.commit) for link in links}
        except OperationInProgressError:
            return
        except StoppedError as error:
            blocked = await to_thread.run_sync(self._find_writers, links, error.stop.evidence)
            verdicts = dict.fromkeys(blocked, Verdict(kind=VerdictKind.STOP, stop=error.stop))
        await self._update(entries, {key: {"verdict": each} for key, each in verdicts.items()})

    def _find_writers(self, links: Sequence[Link], evidence: str) -> list[str]:
        """Return the entries that write the user's files in `evidence`, or else all of them."""
        assert self._builder
        git, obstacles = self._builder.git, evidence.splitlines()

        def is_obstructed(link: Link) -> bool:
            paths = objects.list_changed_paths(git, f"{link.commit}^", link.commit)
            return any(
                f"{a}/".startswith(f"{b}/") or b.startswith(f"{a}/")
                for a in paths
                for b in obstacles
            )

        return [link.entry.id for link in list(filter(is_obstructed, links)) or links]

    async def _update(self, entries: Sequence[QueueEntry], updates: _Updates) -> None:
        """Apply `updates`, by id, to those of `entries` that still offer the same commit."""
        commits = {
            entry.id: entry.commit
            for entry in entries
            if any(getattr(entry, name) != new for name, new in updates.get(entry.id, {}).items())
        }
        if commits:
            await to_thread.run_sync(self._write_updates, commits, updates)

    def _write_updates(self, commits: Mapping[str, str], updates: _Updates) -> None:
        with edit_entries(self._run.project) as stored:
            for key in (
                key for key in commits.keys() & stored if stored[key].commit == commits[key]
            ):
                stored[key] = stored[key].replace_fields(**updates[key])
            landed = {entry.id for entry in stored.values() if entry.has_landed}
            for entry in [each for each in stored.values() if landed & set(each.dependencies)]:
                remaining = tuple(each for each in entry.dependencies if each not in landed)
                stored[entry.id] = entry.replace_fields(dependencies=remaining)


def _describe_chain(entries: Sequence[QueueEntry], chain: Chain) -> _Updates:
    return {
        entry.id: {
            "verdict": chain.verdicts.get(entry.id),
            "delay": f"in the merge queue, behind {blocker}" if blocker else "",
            "needs_user": False,
        }
        for entry in entries
        if not entry.verdict
        for blocker in [chain.blockers.get(entry.id)]
    }
