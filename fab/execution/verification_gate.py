"""The verification gate, which blames a change only for a failure that is its own."""

import json
from collections.abc import Mapping, Sequence

from anyio import to_thread

from fab.execution.checkpoints import save_checkpoint
from fab.execution.context import ChangeContext
from fab.execution.enforcement import get_in_place_outputs_path, read_in_place_outputs
from fab.execution.failing_base import create_base_stop, find_newer_base, move_to_base
from fab.execution.user_commands import CommandFailure, list_verification_commands, run_verification
from fab.execution.verification_lock import lock_verification
from fab.execution.worktree_commands import report_hidden_sources, verify_snapshot
from fab.run_state.decisions import GateFailure
from fab.run_state.model import StoppedError
from fab.run_state.transitions import VerificationEnded
from fab.worktrees.in_place import InPlace
from fab.worktrees.managed import Worktree
from supervisor.errors import BadFileError
from supervisor.storage import files


async def check_verification(context: ChangeContext, snapshot: str) -> GateFailure | None:
    """Run the verification commands. In a worktree, record the snapshot that has passed.

    Raises StoppedError if they fail in the same way on the base commit.
    """
    try:
        commands = list_verification_commands(context.change, context.run.config)
    except BadFileError as error:
        return GateFailure("the plan cannot be read", f"Fix this, then finish the work: {error}")
    if not isinstance(tree := context.tree, Worktree):
        return _describe_failure((await _verify_with_rerun(context, "", commands))[1])
    verifier = context.run.verifier
    while True:
        base = tree.branch.base
        # On a base that is known to fail, a newer one is tried first.
        is_failing = verifier.base_failures.get(base)
        newer = await to_thread.run_sync(find_newer_base, context, tree) if is_failing else ""
        if not newer:
            snapshot, failure = await _verify_worktree(context, tree, snapshot, commands)
            if not (failure and await verifier.is_base_failure(base, failure)):
                return _describe_failure(failure)
            if not (newer := await to_thread.run_sync(find_newer_base, context, tree)):
                raise StoppedError(create_base_stop(base, failure))
        outcome = await to_thread.run_sync(move_to_base, context, tree, newer)
        if isinstance(outcome, GateFailure):
            return outcome
        snapshot = outcome


async def _verify_worktree(
    context: ChangeContext, tree: Worktree, snapshot: str, commands: Sequence[str]
) -> tuple[str, CommandFailure | None]:
    cache, verified, failure = context.run.verifier.cache, snapshot, None
    if commands and not cache.has_passed(snapshot, commands, is_clean=False):
        verified, failure = await _verify_with_rerun(context, snapshot, commands)
        if failure is None:
            cache.record_pass(verified, commands, is_clean=False)
    if verified != snapshot:
        await to_thread.run_sync(save_checkpoint, context, tree, verified, "verified")
    await to_thread.run_sync(report_hidden_sources, context, tree)
    context.commit_transition(VerificationEnded("" if failure else verified))
    return verified, failure


async def _verify_with_rerun(
    context: ChangeContext, snapshot: str, commands: Sequence[str]
) -> tuple[str, CommandFailure | None]:
    """A flaky test, or a port that another verification holds, is no reason to pay a worker."""
    tree = context.tree
    first_failure: CommandFailure | None = None
    for is_alone in (False, True) if commands else ():
        context.emit_event("verifying", "verifying" + " again, alone" * is_alone, stage="apply")
        has_timed_out = first_failure and first_failure.has_timed_out
        timeouts_s = context.run.verifier.get_hang_timeouts() if has_timed_out else {}
        if isinstance(tree, Worktree):
            snapshot, failure = await verify_snapshot(
                context, tree, snapshot, commands, is_alone, timeouts_s
            )
        else:
            failure = await _verify_in_place(context, tree, commands, is_alone, timeouts_s)
        if failure and is_alone:
            return snapshot, failure
        if failure is None:
            break
        first_failure = failure
    if first_failure:
        change = context.change
        context.run.verifier.report_flaky(first_failure, change=change.id, name=change.name)
    return snapshot, None


async def _verify_in_place(
    context: ChangeContext,
    tree: InPlace,
    commands: Sequence[str],
    is_alone: bool,
    timeouts_s: Mapping[str, int],
) -> CommandFailure | None:
    """Record what the commands write, so that a reviewer who runs them again is not blamed."""
    run = context.run
    before = await to_thread.run_sync(tree.get_revision) if tree.by_content else ""
    async with lock_verification(run.project, is_alone=is_alone):
        failure = await run_verification(
            context.get_dispatch("verify"), commands, run.config, run.watcher, timeouts_s=timeouts_s
        )
    if before and (written := await to_thread.run_sync(lambda: list(tree.list_written(before)))):
        outputs = sorted({*read_in_place_outputs(context), *written})
        files.write_atomic(
            get_in_place_outputs_path(context), json.dumps(outputs), files.PRIVATE_MODE
        )
    return failure


def _describe_failure(failure: CommandFailure | None) -> GateFailure | None:
    if failure is None:
        return None
    output = "\n".join("    " + line for line in failure.output.splitlines()) or "    (none)"
    detail = (
        f"Verification failed: {failure}. The end of its output:\n\n{output}\n\n"
        "A command that you remove from the plan is put back. If the command itself is wrong, "
        "pause with a question."
    )
    return GateFailure(
        f"verification failed: {failure}",
        detail,
        str(failure.log_path),
        failure.command,
        failure.output,
    )
