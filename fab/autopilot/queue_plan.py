"""Locates the changes of a queue and computes their dependencies. These functions block."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fab.change.dependency_graph import check_acyclic
from fab.change.instance_lookup import get_current_instance
from fab.change.resolve import Change, NoSuchChangeError, resolve_change, resolve_including_archived
from fab.change.stages import FINISHED_STATES
from fab.change.status import read_status
from fab.operator.records import AutopilotQueue, MergeMode
from fab.operator.state import OperatorState
from fab.project import Project, find_project
from fab.stage import Stage
from readiness.errors import PaneError
from supervisor.errors import BadFileError, FabError

type ChangesByProject = dict[Project, dict[str, Change]]


@dataclass(frozen=True)
class DependencyGraph:
    """The changes of a queue and the dependencies between them.

    `changes` is keyed by queue entry, and omits changes that were skipped or no longer exist.
    `implicit_dependencies` maps a change to the predecessor that the queue order implies.
    """

    mode: MergeMode
    changes: Mapping[str, Change]
    implicit_dependencies: Mapping[Change, Change]
    skipped: Sequence[Change]

    def get_dependencies(self, change: Change) -> list[Change]:
        """Return the direct dependencies of `change` in its own repository."""
        if change.ledger_record:  # Its status file is only in git history.
            return []
        dependencies = []
        for dependency in read_status(get_current_instance(change)).depends_on:
            with suppress(NoSuchChangeError):
                dependencies.append(resolve_including_archived(change.project, dependency))
        predecessor = self.implicit_dependencies.get(change)
        return (
            [*dependencies, predecessor]
            if predecessor and predecessor.project == change.project
            else dependencies
        )

    def get_transitive_dependencies(self, change: Change) -> list[Change]:
        """Return the direct and indirect dependencies of `change`, nearest first."""
        closure = [change]
        for each in closure:
            closure += [
                dependency
                for dependency in self.get_dependencies(each)
                if dependency not in closure
            ]
        return closure[1:]

    def get_blocking_reason(self, change: Change) -> str:
        """Return why the queued `change` cannot run, or "" if it can."""
        skipped = self.skipped and [
            each for each in self.get_transitive_dependencies(change) if each in self.skipped
        ]
        return f"it builds on {skipped[0].id}, which was skipped; skip it too" if skipped else ""

    def group_runnable_changes(self, entries: Sequence[str]) -> ChangesByProject:
        """Return the changes of `entries` that can run, grouped by repository."""
        runnable: ChangesByProject = {}
        for entry in entries:
            if (change := self.changes.get(entry)) and not self.get_blocking_reason(change):
                runnable.setdefault(change.project, {})[entry] = change
        return runnable

    def get_implicit_dependency_ids(self, project: Project) -> dict[str, list[str]]:
        """Return the implicit dependencies within `project`, as ids keyed by change id."""
        pairs = self.implicit_dependencies.items()
        return {
            change.id: [predecessor.id]
            for change, predecessor in pairs
            if change.project == predecessor.project == project
        }

    def sort_topologically(self, changes: Sequence[Change]) -> list[Change]:
        """Sort `changes` so that each follows its dependencies, keeping the order otherwise."""
        ordered: dict[Change, None] = {}
        stack, visited = list(reversed(changes)), set()
        while stack:
            if (change := stack[-1]) in visited:
                ordered[stack.pop()] = None
                continue
            visited.add(change)
            predecessors = (*self.get_dependencies(change), self.implicit_dependencies.get(change))
            stack += [
                other
                for other in reversed(predecessors)
                if other and other in changes and other not in visited
            ]
        return list(ordered)


def build_dependency_graph(state: OperatorState, queue: AutopilotQueue) -> DependencyGraph:
    """Locate the changes of `queue` and build their graph. `merge-auto` has no implicit edges."""
    if queue.mode not in list(MergeMode):
        raise BadFileError(state.path, f"`autopilot.mode` should be one of {', '.join(MergeMode)}")
    remaining = set(queue.remaining)
    located = locate_changes(state, queue.change_ids, required=remaining)
    # `advance` can complete an entry that has no finished work for others to start from.
    changes = {
        entry: change
        for entry, change in located.items()
        if entry in remaining
        or (entry in queue.completed and is_stage_finished(change, Stage.HYDRATE))
    }
    order, mode = list(changes.values()), MergeMode(queue.mode)
    implicit_dependencies = (
        {}
        if mode is MergeMode.AUTO
        else infer_implicit_dependencies(order, read_declared_dependencies(order))
    )
    return DependencyGraph(
        mode, changes, implicit_dependencies, [located[e] for e in queue.skipped if e in located]
    )


def read_declared_dependencies(changes: Sequence[Change]) -> dict[str, tuple[str, ...]]:
    """Return the `depends_on` of `changes` by id. Raises `FabError` for a duplicate or a cycle."""
    dependencies = {}
    for change in changes:
        if change.id in dependencies:
            raise FabError(f"the queue names {change.id} twice; remove one entry")
        dependencies[change.id] = read_status(get_current_instance(change)).depends_on
    check_acyclic(dependencies)
    return dependencies


def infer_implicit_dependencies(
    order: Sequence[Change], declared: Mapping[str, Sequence[str]]
) -> dict[Change, Change]:
    """Map each change in `order` to the previous one in its repository, or else in the queue.

    A change on either side of a `declared` dependency within the queue gets no predecessor. This
    lets chains run concurrently and cannot create a cycle.
    """
    pairs = [
        (change_id, other)
        for change_id in declared
        for other in declared[change_id]
        if other in declared
    ]
    linked_ids = {change_id for pair in pairs for change_id in pair}
    dependencies: dict[Change, Change] = {}
    last_changes: dict[Project, Change] = {}
    for previous, change in zip([None, *order], order, strict=False):
        if previous and change.id not in linked_ids:
            dependencies[change] = last_changes.get(change.project, previous)
        last_changes[change.project] = change
    return dependencies


def locate_changes(
    state: OperatorState, refs: Sequence[str], required: Collection[str]
) -> dict[str, Change]:
    """Resolve `refs` in the repository that the last run recorded, or else in any known one.

    Raises `FabError` if a ref in `required` matches no change. Other unmatched refs are omitted.
    """
    roots = state.autopilot_run.repos if state.autopilot_run else {}
    located: dict[str, Change] = {}
    for project in iterate_known_projects(state):
        for ref in refs:
            if ref not in located and roots.get(ref, "") in ("", str(project.root)):
                with suppress(NoSuchChangeError):
                    located[ref] = resolve_change(project, ref)
        if all(ref in located for ref in refs):
            break
    if unknown := ", ".join(f'"{ref}"' for ref in refs if ref in required and ref not in located):
        raise FabError(f"No change matches {unknown}; see `fab change list` in its repository")
    return {ref: located[ref] for ref in refs if ref in located}


def iterate_known_projects(state: OperatorState) -> Iterator[Project]:
    """Yield each project that `state`, the working directory or tmux refers to, likeliest first."""
    visited_roots = set()
    for root in _iterate_candidate_roots(state):
        if root not in visited_roots and Project(root).changes_dir.is_dir():
            visited_roots.add(root)
            yield Project(root)


def _iterate_candidate_roots(state: OperatorState) -> Iterator[Path]:
    if state.autopilot_run:
        yield from map(Path, filter(None, state.autopilot_run.repos.values()))
    if current_project := find_project():
        yield current_project.checkout.root
    yield from (Path(record.repo) for record in state.branch_map.values())
    yield from (Path(watch.target_repo) for watch in state.watches.values())
    from fab.panes.snapshot import list_pane_rows

    with suppress(PaneError):
        yield from (
            row.location.repo for row in list_pane_rows(all_sessions=True) if row.location.repo
        )
    if not current_project:
        yield from (path.parent.parent for path in sorted(Path.cwd().glob("*/fab/changes")))


def is_stage_finished(change: Change, stage: Stage) -> bool:
    """Return True if `stage` is done or skipped in the current instance of `change`."""
    return read_status(get_current_instance(change)).progress[stage] in FINISHED_STATES
