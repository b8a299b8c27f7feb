"""Best of n: several applies at once, each in its own worktree. The first to pass review wins."""

import anyio
from anyio import to_thread

from fab.change.resolve import STATE_FILES, Change
from fab.execution.checkpoints import capture_with_state, save_checkpoint
from fab.execution.context import ChangeContext
from fab.execution.worktree_lifecycle import run_teardown
from fab.merge.cleanup import move_dispatches, report_saved_work
from fab.pipeline.stage_driver import run_stages
from fab.pipeline.worktree_setup import prepare_worktree
from fab.run_state.model import Stop, StopCode, StoppedError, create_stop
from fab.run_state.questions import clear_stop
from fab.run_state.store import RunStateStore, get_run_state_path, read_run_state
from fab.run_state.transitions import (
    CandidatesRemoved,
    CandidatesStarted,
    CandidateWon,
    ChangeRetried,
    CostsRecorded,
    DirectorySynced,
    WinnerAdopted,
)
from fab.stage import Stage
from fab.worktrees import objects
from fab.worktrees.change_sync import copy_file
from fab.worktrees.managed import Worktree
from supervisor import dispatch as supervise
from supervisor.text import truncate_line


async def run_candidates(context: ChangeContext) -> None:
    """Leave the change's branch at the winning candidate's work, with review done."""
    tree = context.tree
    assert isinstance(tree, Worktree)
    if not context.state.candidate_count:
        snapshot = await to_thread.run_sync(capture_with_state, tree)
        await to_thread.run_sync(save_checkpoint, context, tree, snapshot, "candidates")
        context.commit_transition(CandidatesStarted(context.run.options.best_of))
    if not context.state.winning_candidate:
        await _wait_for_winner(context, tree)
    await finish_candidates(context)


async def finish_candidates(context: ChangeContext) -> None:
    """Terminate and remove the candidates, once the winner's work is on the change's own branch."""
    assert isinstance(context.tree, Worktree)
    checkout, numbers = context.tree.checkout, range(1, context.state.candidate_count + 1)
    await kill_candidate_workers(context)
    if not context.state.base_revision:
        await to_thread.run_sync(_take_winner, context, context.tree)
    for number in numbers:
        cost = read_run_state(checkout, _get_key(context, number)).attempt_costs
        context.commit_transition(CostsRecorded(cost))
        candidate, run = _get_worktree(context, number), context.run
        if warning := await run_teardown(run.config, run.watcher, candidate, context.change.id):
            context.emit_event("warning", warning)
        await to_thread.run_sync(_remove_candidate, candidate, context.tree)
        get_run_state_path(checkout, _get_key(context, number)).unlink(missing_ok=True)
    context.commit_transition(CandidatesRemoved())


async def kill_candidate_workers(context: ChangeContext) -> None:
    """Terminate the workers of every candidate of the change."""
    for number in range(1, context.state.candidate_count + 1):
        root = _get_worktree(context, number).project.root
        await supervise.kill_change_workers(root, context.change.id)


def _take_winner(context: ChangeContext, tree: Worktree) -> None:
    winner = _get_worktree(context, context.state.winning_candidate)
    run_state = read_run_state(tree.checkout, _get_key(context, context.state.winning_candidate))
    snapshot = objects.get_tree(tree.repository, run_state.final_commit)
    tree.write_tree(capture_with_state(tree), snapshot, base=winner.branch.base)
    # git has them only if the project does not ignore its changes.
    for name in (*STATE_FILES, "plan.md"):
        if (source := winner.top_level / winner.change_directory / name).exists():
            copy_file(source, context.change.dir / name)
    save_checkpoint(context, tree, snapshot, "winner")
    if winner.exists and winner.branch.base:
        report_saved_work(context, winner, run_state.final_commit)
    move_dispatches(winner.project, tree.project, context.change.id)
    context.commit_transition(WinnerAdopted(run_state, snapshot, tree.branch.base))


def _remove_candidate(candidate: Worktree, parent: Worktree) -> None:
    """Keep the candidate's files as a checkpoint of `parent`, then delete it."""
    if candidate.exists and candidate.branch.head:
        arguments = (candidate.capture(), [candidate.branch.head], f"Candidate {candidate.name}\n")
        label = f"checkpoints/candidate-{candidate.name.rpartition('.')[2]}"
        parent.branch.set_refs({label: objects.create_commit(candidate.repository, *arguments)})
    candidate.remove()
    candidate.branch.release("")


def _create_branch(candidate: Worktree, parent: Worktree) -> None:
    if candidate.branch.get_tip() is None:
        candidate.branch.create(parent.branch.base, parent.branch.head)
    elif not candidate.branch.base:
        tip = candidate.branch.get_tip() or ""
        candidate.branch.set_refs({"base": parent.branch.base, "head": tip})


async def _wait_for_winner(context: ChangeContext, parent: Worktree) -> None:
    run, stops = context.run, dict[int, Stop]()

    async def run_candidate(number: int) -> None:
        tree, key = _get_worktree(context, number), _get_key(context, number)
        store = await to_thread.run_sync(RunStateStore, run.project, key, tree.name)
        change = Change(tree.project, context.change.name)
        candidate = ChangeContext(run, change, tree, store, number, context.base_ref)
        try:
            # A candidate's question is not put to the user, so a retry clears it too.
            if run.options.retry and store.state.stop:
                store.commit_transition(ChangeRetried())
            clear_stop(run.project, store, is_explicit=False)
            store.commit_transition(DirectorySynced(context.state.synced_digests))
            await to_thread.run_sync(_create_branch, tree, parent)
            await prepare_worktree(candidate, tree)
            await run_stages(candidate, Stage.REVIEW)
            if not context.state.winning_candidate:
                context.commit_transition(CandidateWon(number))
                candidate.emit_event("race-won", f"candidate {number} is the first through review")
                tasks.cancel_scope.cancel()
        except* Exception as error:
            stops[number] = create_stop(error)
            candidate.emit_event("warning", f"candidate {number} is out: {stops[number].reason}")
        finally:
            store.release_claim()

    async with anyio.create_task_group() as tasks:
        for number in range(1, context.state.candidate_count + 1):
            tasks.start_soon(run_candidate, number)
    if not context.state.winning_candidate:
        first = stops[min(stops)]
        evidence = "\n".join(f"{number}: {stop.reason}" for number, stop in sorted(stops.items()))
        reason = truncate_line(f"no candidate passed; the first: {first.reason}", 300)
        code = StopCode.WORKER if first.code is StopCode.QUESTION else first.code
        raise StoppedError(
            Stop(code=code, reason=reason, stage=Stage.APPLY, evidence=evidence, path=first.path)
        )


def list_candidate_keys(change_id: str, count: int) -> list[str]:
    """Return the run state keys of the `count` candidates of a change."""
    return [f"{change_id}.{number}" for number in range(1, count + 1)]


def _get_key(context: ChangeContext, number: int) -> str:
    return list_candidate_keys(context.change.id, number)[-1]


def _get_worktree(context: ChangeContext, number: int) -> Worktree:
    return Worktree(context.run.project, f"{context.change.name}.{number}", context.change.name)
