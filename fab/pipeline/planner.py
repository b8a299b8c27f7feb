"""Planning a run, and checking that plan before anything starts. Nothing is written here."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from fab.change.dependency_graph import check_acyclic
from fab.change.instance_lookup import get_current_instance
from fab.change.placeholders import find_placeholders
from fab.change.planning import Horizon, Planning, get_planning
from fab.change.resolve import Change, list_archived_changes, list_changes, parse_change_id
from fab.change.score import read_intake_score
from fab.change.stages import FINISHED_STATES
from fab.change.status import Status, read_status
from fab.config.cascade import read_config
from fab.execution.options import RunOptions
from fab.merge.target import find_base_ref, get_target_branch
from fab.pipeline.intake_stage import needs_intake_worker
from fab.pipeline.ordering import rank_changes
from fab.pipeline.user_input import is_intake_edited
from fab.project import Project
from fab.run_state.decisions import list_remaining_stages
from fab.run_state.model import RunState, Stop, StopCode, create_stop
from fab.run_state.queue_settings import read_queue_settings
from fab.run_state.requests import RequestKind, list_requests
from fab.run_state.store import read_run_state
from fab.stage import STAGES, Stage
from fab.worktrees.history import find_landing
from fab.worktrees.managed import Worktree
from fab.worktrees.objects import open_repository
from supervisor.errors import BadFileError, FabError
from supervisor.git import Git
from supervisor.scheduler import sort_by_critical_path
from supervisor.text import truncate_line


@dataclass(frozen=True)
class PlannedChange:
    """One change of a run. It has a `stop` if it is already known that it cannot continue.

    `unmerged_branch` is the branch of one that an earlier run finished.
    """

    change: Change
    stages: tuple[Stage, ...] = ()
    dependencies: tuple[Change, ...] = ()
    has_work: bool = False
    stop: Stop | None = None
    unmerged_branch: str = ""
    base_branch: str = ""
    version: tuple[int, ...] = ()
    """What `get_file_versions` returned before it was planned, if the run watches for edits."""
    planning: Planning = field(default_factory=Planning)
    needs_intake: bool = False
    """Whether a worker has yet to write its intake, and so to propose its dependencies."""

    @property
    def is_finished(self) -> bool:
        """Whether only its merge remains."""
        return self.has_work and not self.stages


def make_plan(
    project: Project, changes: Sequence[Change], options: RunOptions, joined: Collection[str] = ()
) -> list[PlannedChange]:
    """Return `changes` in the order in which they get a slot. Raises FabError if none can run.

    `joined` has the ids that are already in the run.
    """
    for name in ("config.yaml", "constitution.md"):
        if not (project.settings_dir / name).exists():
            raise FabError(f"fab/project/{name} not found; run `fab init`")
    get_changes_by_id = cache(lambda: {change.id: change for change in list_changes(project)})
    selected = {change.id: change for change in changes}
    if duplicate := next((c for c in changes if selected[c.id] != c), None):
        raise FabError(
            f"{duplicate.name} and {selected[duplicate.id].name} share an id; rename one directory"
        )
    get_checked_out_branches = cache(
        lambda: {branch: root for root, branch in Git(project.root).list_worktrees().items()}
    )
    revised = {each.key for each in list_requests(project) if each.kind is RequestKind.REVISE}
    plan, unplanned, members = {}, list(selected.values()), {*selected, *joined}
    for change in unplanned:
        version = get_file_versions(change) if options.watch else ()
        arguments = (
            options,
            get_changes_by_id,
            members,
            get_checked_out_branches,
            change.id in revised,
        )
        plan[change.id] = replace(_plan_change(change, *arguments), version=version)
        for dependency in plan[change.id].dependencies:
            if dependency.id not in members and _is_run_elsewhere(dependency, options):
                members.add(dependency.id)
                unplanned.append(dependency)
    dependency_ids = {key: [n.id for n in each.dependencies] for key, each in plan.items()}
    check_acyclic(dependency_ids)
    plannings = {key: each.planning for key, each in plan.items()}
    priorities: dict[str, int] = {}
    # The scheduler reports damaged settings, which must not stop a change that joins a live run.
    with suppress(BadFileError):
        priorities = read_queue_settings(project).priorities
    ranks = rank_changes(dependency_ids, priorities, plannings)
    return sorted(
        (plan[key] for key in sort_by_critical_path(dependency_ids)),
        key=lambda each: (-ranks[each.change.id], not each.needs_intake),
    )


def get_file_versions(change: Change) -> tuple[int, ...]:
    """Return a value that changes when the intake or the status of `change` is written."""
    versions = []
    for path in (change.intake_path, change.status_path):
        with suppress(OSError):
            versions += [(stat := path.stat()).st_mtime_ns, stat.st_size]
    return tuple(versions)


def _is_run_elsewhere(dependency: Change, options: RunOptions) -> bool:
    """Return True if another run is taking `dependency` as far as this one needs."""
    run_state = read_run_state(dependency.project, dependency.id)
    is_far_enough = "--land" in run_state.flags or not options.land
    return is_far_enough and not run_state.stop and run_state.has_live_owner


def check_intake_gate(change: Change, status: Status, run_state: RunState) -> Stop | None:
    """Return a stop if the intake of `change` fails its gate, which applies until work begins."""
    if status.progress[Stage.INTAKE] in FINISHED_STATES and (
        run_state.base_revision
        or run_state.candidate_count
        or status.get_iteration_count(Stage.REVIEW)
    ):
        return None
    if status.progress[Stage.APPLY] in FINISHED_STATES:
        return None
    if placeholders := find_placeholders(change):
        reason = (
            f"its intake still has the template's {truncate_line(placeholders[0], 80)}; fill it in"
        )
        evidence = "\n".join(placeholders)
        return Stop(
            code=StopCode.GATE,
            reason=reason,
            stage=Stage.INTAKE,
            evidence=evidence,
            path=str(change.intake_path),
        )
    if (gate := read_intake_score(change)).is_passing:
        return None
    cause = f"its intake scores {gate.score:.1f}, and the gate is {gate.threshold:.1f}"
    cause = truncate_line(gate.problems[0]) if gate.problems else cause
    reason = f"{cause}; settle its assumptions (/fab-clarify), or add --force"
    return Stop(
        code=StopCode.GATE,
        reason=reason,
        stage=Stage.INTAKE,
        evidence="\n".join(gate.problems),
        path=str(change.intake_path),
    )


def _plan_change(
    change: Change,
    options: RunOptions,
    get_changes_by_id: Callable[[], Mapping[str, Change]],
    selected: Collection[str],
    get_checked_out_branches: Callable[[], Mapping[str | None, Path]],
    is_revised: bool,
) -> PlannedChange:
    try:
        run_state = read_run_state(change.project, change.id)
        copy = _get_readable_copy(change, run_state)
        status = read_status(copy)
        planning = get_planning(status)
        worktree = None if options.in_place else change.project.find_worktree(change.name)
        has_tree = worktree is not None and worktree.root.exists()
        stages = tuple(list_remaining_stages(status.progress, options.until))
        if has_tree and (first := _find_stage_to_repeat(change, run_state, is_finished=not stages)):
            stages = STAGES[first.position : options.until.position + 1]
        if is_revised and not run_state.merge_commit and Stage.INTAKE not in stages:
            stages = STAGES[Stage.APPLY.position : options.until.position + 1]
    except (FabError, OSError) as error:
        return PlannedChange(change, stop=create_stop(error))
    is_incomplete = (
        run_state.pending_hook_stage
        or run_state.active_stage
        or (has_tree and run_state.base_revision and not run_state.is_finalized)
    )
    if not (
        stages
        or is_incomplete
        or (options.land and (has_tree or (run_state.branch_point and not run_state.merge_commit)))
    ):
        if options.land and run_state.is_in_place and not _is_on_default_branch(change):
            reason = "it was done in place, so fab has no branch of it to land; commit and merge it"
            return PlannedChange(change, stop=Stop(code=StopCode.LANDING, reason=reason))
        is_ahead = has_tree and read_status(change).progress != status.progress
        return PlannedChange(change, unmerged_branch=change.name if is_ahead else "")

    dependencies = []
    dependency_ids = [*status.depends_on, *options.depends_on.get(change.id, ())]
    # A change that is stacked on another's branch follows that change to its target.
    base_branch = status.base_branch
    known = get_changes_by_id() if dependency_ids or parse_change_id(base_branch) else {}
    if (parent := known.get(parse_change_id(base_branch))) and parent.name == base_branch:
        dependency_ids += [parent.id] if parent != change else []
        base_branch = ""
    for dependency in dict.fromkeys(dependency_ids):
        if dependency in known:
            dependencies.append(known[dependency])
        elif all(archived.id != dependency for archived in list_archived_changes(change.project)):
            raise FabError(
                f'{change.id} depends on "{dependency}", which is no change; '
                f"drop it with `fab change depend {change.id} --remove {dependency}`"
            )
    needs_intake = False
    try:
        needs_intake = Stage.INTAKE in stages and needs_intake_worker(change)
        is_gated = stages and not needs_intake
        stop = (
            check_intake_gate(copy, status, run_state) if is_gated and not options.force else None
        )
        if stop and copy != change and check_intake_gate(change, status, run_state) is None:
            stop = None  # The checkout's intake has been fixed, and is about to be copied.
        stop = stop or _find_unmet_dependency(
            [n for n in dependencies if n.id not in selected and not _is_run_elsewhere(n, options)],
            options,
        )
    except (FabError, OSError) as error:
        stop = create_stop(error)
    if options.in_place and copy != change:
        reason = f"it is under way in {copy.project.root}; run it without --in-place"
        stop = Stop(code=StopCode.ERROR, reason=reason)
    elif (
        not (options.in_place or has_tree)
        and (holder := get_checked_out_branches().get(change.name))
        and holder.is_dir()
    ):
        reason = f"its branch is checked out in {holder}; run `fab run --in-place` there"
        stop = Stop(code=StopCode.ERROR, reason=f"{reason}, or switch that tree to another branch")
    if options.skips_later and planning.horizon is Horizon.LATER and not run_state.active_stage:
        reason = f"its horizon is later; `fab status set-horizon {change.id} now` continues it"
        stop = Stop(code=StopCode.GATE, reason=reason)
    return PlannedChange(
        change,
        stages,
        tuple(dependencies),
        True,
        stop,
        base_branch=base_branch,
        planning=planning,
        needs_intake=needs_intake,
    )


def _get_readable_copy(change: Change, run_state: RunState) -> Change:
    """A worker may have damaged its worktree's status, which the run is about to restore."""
    try:
        return get_current_instance(change)
    except BadFileError:
        if run_state.active_stage:
            return change
        raise


def _find_stage_to_repeat(
    change: Change, run_state: RunState, *, is_finished: bool
) -> Stage | None:
    """Return the stage that the user's edits send a change with a worktree back to, if any."""
    tree, stage = Worktree(change.project, change.name), None
    if is_intake_edited(change, Change(tree.project, change.name), run_state):
        stage = Stage.APPLY
    elif (
        is_finished and run_state.reviewed_snapshot and run_state.final_commit and tree.has_edits()
    ):
        stage = Stage.REVIEW
    is_open = stage and not (
        run_state.final_commit
        and find_landing(tree.repository, change, run_state.final_commit, "HEAD")
    )
    return stage if is_open else None


def _is_on_default_branch(change: Change) -> bool:
    project = change.project
    git, status = Git(project.root), change.status_path.relative_to(project.root)
    target = get_target_branch(project, read_config(project))
    return git.try_run("rev-parse", "-q", "--verify", f"{target}:./{status}") == git(
        "hash-object", status
    )


def _find_unmet_dependency(unselected: Sequence[Change], options: RunOptions) -> Stop | None:
    last_stage = min(options.until, Stage.HYDRATE, key=lambda stage: stage.position)
    for dependency in unselected:
        if list_remaining_stages(
            read_status(get_current_instance(dependency)).progress, last_stage
        ):
            reason = f"it depends on {dependency.id}, which has not completed {last_stage}: "
            reason += f"`fab run {dependency.id}` first"
            return Stop(code=StopCode.DEPENDENCY, reason=reason)
        if options.land and not _has_landed(dependency):
            reason = f"it depends on {dependency.id}, which has not landed: "
            reason += f"`fab run {dependency.id} --land` first"
            return Stop(code=StopCode.DEPENDENCY, reason=reason)
    return None


def _has_landed(change: Change) -> bool:
    """Return False if `change` has a branch whose work the target branch lacks."""
    git, project = open_repository(change.project), change.project
    tip = git.resolve_commit(f"refs/heads/{change.name}")
    base_branch = read_status(get_current_instance(change)).base_branch
    target = tip and (
        (base_branch and find_base_ref(project, base_branch, None, lands=False))
        or f"refs/heads/{get_target_branch(project, read_config(project))}"
    )
    is_merged = read_run_state(project, change.id).merge_commit
    return not (tip and target) or bool(is_merged or find_landing(git, change, tip, target))
