"""Undoing what a worker did outside its stage's allowlist, however that worker ended."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from anyio import to_thread

from fab.change.dispatch_history import log_checked_tasks
from fab.change.plan_checks import restore_plan
from fab.change.planning import is_spike_change
from fab.change.status import read_status
from fab.config.docs_roots import read_valid_roots
from fab.execution import attempt_metrics
from fab.execution.allowlist import AUTHOR_STAGES, Allowlist, is_document
from fab.execution.attempt_evaluation import get_attempt_token
from fab.execution.checkpoints import save_checkpoint
from fab.execution.context import ChangeContext
from fab.execution.diff_scan import scan_diff
from fab.execution.stage_inputs import (
    INTAKE,
    PLAN,
    has_moved_stages,
    read_inputs,
    restore_file,
    restore_lost_progress,
    save_inputs,
    undo_transitions,
)
from fab.formats import get_formats
from fab.integrity.diff import read_diff
from fab.run_state.model import ActiveStage, Rework, Stop, StopCode
from fab.run_state.transitions import ReviewVoided, ReworkUpdated, SnapshotReviewed
from fab.stage import Stage
from fab.worktrees import objects
from fab.worktrees.artifacts import is_scratch
from fab.worktrees.command_outputs import is_edited_after
from fab.worktrees.in_place import InPlace, is_content_revision
from fab.worktrees.managed import Worktree
from fab.worktrees.merging import follow_base
from fab.worktrees.objects import PathChange
from fab.worktrees.saved_work import format_recovery, save_snapshot
from supervisor.observe import read_observation
from supervisor.storage import files
from supervisor.text import truncate_line


class EnforcedSnapshot(NamedTuple):
    """A worktree after enforcement. `has_user_edits` if the user changed it after the worker."""

    snapshot: str
    has_user_edits: bool = False


async def restore_control_files(context: ChangeContext, active_stage: ActiveStage) -> None:
    """Undo what a worker did to the stage progress, and to what the plan asks of others."""
    change, stage = context.change, Stage(active_stage.stage)
    restore_lost_progress(change, is_stage_active=True)
    if has_moved_stages(change, active_stage):
        await to_thread.run_sync(undo_transitions, change, active_stage)
        context.emit_event("warning", "the worker made a stage transition, which was undone")
    previous = files.normalize_text(read_inputs(change).get(PLAN, ""))
    if previous or change.plan_path.exists():
        for repair in restore_plan(change, previous, stage):
            context.emit_event("warning", f"plan.md: {truncate_line(repair)}", stage=stage)
    if stage is Stage.APPLY and get_formats(change.project).task_events:
        await to_thread.run_sync(log_checked_tasks, change)


def enforce_allowlist(
    context: ChangeContext, tree: Worktree, active_stage: ActiveStage
) -> EnforcedSnapshot:
    """Save and revert the edits that the stage may not make, and commit a checkpoint. Blocks."""
    stage, start = Stage(active_stage.stage), active_stage.revision or tree.branch.head
    observation = read_observation(context.get_dispatch(stage))
    snapshot = tree.capture()
    if stage in AUTHOR_STAGES and (tip := tree.branch.get_tip()) and tip != tree.branch.head:
        follow_base(tree, tip, snapshot, context.upstream)
    if stage in AUTHOR_STAGES:
        snapshot = tree.drop_untracked_files(snapshot)
    forbidden, kept = _list_forbidden(context, tree, stage, start, snapshot), []
    if (
        observation
        and (ended_s := attempt_metrics.get_end_time(observation)) < context.run.started_s
    ):
        kept = [each for each in forbidden if is_edited_after(tree.top_level / each.path, ended_s)]
    if reverted := [each for each in forbidden if each not in kept]:
        # A verdict on files that the reviewer has edited is not a verdict on the snapshot.
        sources = (each for each in reverted if each.status != "A")
        rewritten = tree.snapshots.outputs.rewritten
        if stage is Stage.REVIEW and observation and any(c.path not in rewritten for c in sources):
            context.commit_transition(ReviewVoided(get_attempt_token(observation.record)))
        snapshot = revert_paths(context, tree, stage, start, snapshot, [c.path for c in reverted])
    if not kept and stage is not Stage.INTAKE:
        restore_file(context.change, INTAKE, read_inputs(context.change))
    save_inputs(context.change, in_worktree=True)
    attempt = observation.record.attempt if observation else 0
    save_checkpoint(context, tree, snapshot, f"{stage}-{attempt}")
    if stage in (Stage.HYDRATE, Stage.SHIP) and not kept:
        # An unreviewed snapshot goes through verification again, whose scan requests the rework.
        file_diffs = read_diff(tree.repository, start, snapshot)
        if findings := scan_diff(context, tree.repository, tree.branch.base, file_diffs):
            message = f"{stage} wrote a likely secret in {truncate_line(', '.join(findings), 160)}"
            context.emit_event("warning", message, stage=stage)
        else:
            context.commit_transition(SnapshotReviewed(snapshot))
    return EnforcedSnapshot(snapshot, bool(kept))


def _list_forbidden(
    context: ChangeContext, tree: Worktree, stage: Stage, start: str, snapshot: str
) -> list[PathChange]:
    git, allowlist = tree.repository, _build_allowlist(context, stage)
    changes = objects.diff_trees(git, start, snapshot)
    prefix = tree.checkout.prefix or "."
    forbidden = [c for c in changes if not allowlist.allows(os.path.relpath(c.path, prefix))]
    if forbidden and stage in AUTHOR_STAGES:
        # A file that equals the base's came with a merge of the target, and is not an edit.
        own = set(objects.list_changed_paths(git, tree.branch.base, snapshot))
        return [c for c in forbidden if c.path in own or c.path.startswith(tree.change_directory)]
    if stage is Stage.HYDRATE and changes:
        # A document that equals the base's again has lost its reviewed edits, as by `git reset`.
        own = set(objects.list_changed_paths(git, tree.branch.base, snapshot))
        undone = (c for c in changes if c.path not in own and is_document(c.path))
        return list(dict.fromkeys([*forbidden, *undone]))
    return forbidden


def revert_paths(
    context: ChangeContext,
    tree: Worktree,
    stage: str,
    start: str,
    snapshot: str,
    paths: list[str],
) -> str:
    """Save `snapshot` to a ref, restore `paths` from `start`, and return the new snapshot."""
    ref = save_snapshot(tree, snapshot, f"Edits by {stage} outside its allowlist")
    message = (
        f"{stage} may not write {truncate_line(', '.join(paths), 160)}; its edits were "
        f"reverted, and saved to {format_recovery(ref)}"
    )
    context.emit_event("warning", message, stage=stage, paths=paths[:100], ref=ref)
    reverted = objects.overlay_paths(tree.repository, snapshot, start, paths)
    tree.write_tree(snapshot, reverted)
    return reverted


def find_forbidden_edits(
    context: ChangeContext, tree: InPlace, active_stage: ActiveStage
) -> Stop | None:
    """Return a stop if a worker in the user's own tree has edited what it may not. Blocks.

    Nothing is reverted there, since the edits could be the user's.
    """
    if not (active_stage.revision and is_content_revision(active_stage.revision)):
        return None
    stage = Stage(active_stage.stage)
    allowlist, outputs = _build_allowlist(context, stage), read_in_place_outputs(context)
    # Other changes may be drafted and worked on in the same tree meanwhile.
    own = f"fab/changes/{context.change.name}/"
    edited = [
        path
        for path in tree.list_edited(active_stage.revision)
        if not (allowlist.allows(path) or is_scratch(path) or path in outputs)
        and (path.startswith(own) or not path.startswith("fab/changes/"))
    ]
    if not edited:
        return None
    cause = f"{stage} edited files that it may not write"
    if stage.position > Stage.REVIEW.position:
        listed = "\n".join(f"- {path}" for path in edited)
        detail = f"These files were edited after the review. Check them:\n\n{listed}"
        iteration = read_status(context.change).get_iteration_count(Stage.APPLY) + 1
        context.commit_transition(
            ReworkUpdated(Rework(reason=cause, detail=detail, apply_iteration=iteration))
        )
    reason = (
        f"{cause} ({truncate_line(', '.join(edited), 120)}); keep the edits, which will be "
        f"reviewed, or undo them with `git restore --source {active_stage.revision[:12]} -- PATH`"
    )
    return Stop(
        code=StopCode.TAMPERED,
        reason=reason,
        stage=stage,
        evidence="\n".join(edited),
        path=str(tree.project.root),
    )


def read_in_place_outputs(context: ChangeContext) -> list[str]:
    """Return the paths that the change's verification has written in the user's own tree."""
    with suppress(FileNotFoundError, ValueError):
        return list(json.loads(get_in_place_outputs_path(context).read_bytes()))
    return []


def get_in_place_outputs_path(context: ChangeContext) -> Path:
    """Return the file that `read_in_place_outputs` reads."""
    return context.get_dispatch("verify").get_file_path("-outputs.json")


def _build_allowlist(context: ChangeContext, stage: Stage) -> Allowlist:
    change, intake = context.change, read_inputs(context.change).get(INTAKE)
    if intake is None:
        with suppress(FileNotFoundError):
            intake = os.fsdecode(change.intake_path.read_bytes())
    user_files = context.state.synced_digests
    docs_roots = read_valid_roots(context.run.project) if stage is Stage.SHIP else ()
    return Allowlist(
        stage, change.name, user_files, intake or "", is_spike_change(change), docs_roots
    )
