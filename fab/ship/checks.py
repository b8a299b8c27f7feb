"""The checks on one commit: reading every page of them, and deciding which results count.

`gh pr list` returns only 100 checks, without their event, and omits workflow runs that have no job
yet. The GraphQL API has all of these.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AliasPath, Field, StrictBool

from fab.github_client import GitHubClient, translate_parse_errors
from fab.ship.replies import NamedNode, Reply, parse_reply

_QUERY = """query %s($owner: String!, $name: String!, $commit: GitObjectID!, $cursor: String) {
  repository(owner: $owner, name: $name) { object(oid: $commit) { ... on Commit { %s } } }
}"""
_CONTEXTS = """statusCheckRollup { contexts(first: 100, after: $cursor) {
  pageInfo { hasNextPage endCursor }
  nodes {
    __typename
    ... on StatusContext { id context state description }
    ... on CheckRun {
      id databaseId name status conclusion summary startedAt completedAt checkSuite { id }
    }
  }
} }"""
_SUITES = """checkSuites(first: 100, after: $cursor) {
  pageInfo { hasNextPage endCursor }
  nodes {
    id status conclusion branch { name } workflowRun { runNumber event workflow { id name } }
  }
}"""
_PASSING_RESULTS = ("SUCCESS", "NEUTRAL", "SKIPPED")
_PENDING = "PENDING"
_COMMIT_PATH = ("data", "repository", "object")


class _StatusContext(Reply):
    typename: Literal["StatusContext"] = Field(alias="__typename")
    id: str
    context: str
    state: str
    description: str | None = None


class _Execution(Reply):
    """The fields that a check run and a check suite share."""

    id: str
    status: str
    conclusion: str | None

    @property
    def result(self) -> str:
        """The conclusion, or PENDING while there is none."""
        return (self.conclusion or "UNKNOWN") if self.status == "COMPLETED" else _PENDING


class _CheckRun(_Execution):
    typename: Literal["CheckRun"] = Field(alias="__typename")
    database_id: int | None = None
    summary: str | None = None
    name: str
    started_at: str | None
    completed_at: str | None
    suite_id: str = Field(validation_alias=AliasPath("checkSuite", "id"))


class _Workflow(NamedNode):
    id: str


class _WorkflowRun(Reply):
    run_number: int
    event: str
    workflow: _Workflow


class _CheckSuite(_Execution):
    branch: NamedNode | None = None
    workflow_run: _WorkflowRun | None


class _Page[Node](Reply):
    nodes: list[Node]
    has_next_page: StrictBool = Field(validation_alias=AliasPath("pageInfo", "hasNextPage"))
    end_cursor: str | None = Field(validation_alias=AliasPath("pageInfo", "endCursor"))


type _Context = Annotated[_StatusContext | _CheckRun, Field(discriminator="typename")]


class _Rollup(Reply):
    contexts: _Page[_Context]


class _ContextsReply(Reply):
    rollup: _Rollup | None = Field(validation_alias=AliasPath(*_COMMIT_PATH, "statusCheckRollup"))


class _SuitesReply(Reply):
    suites: _Page[_CheckSuite] = Field(validation_alias=AliasPath(*_COMMIT_PATH, "checkSuites"))


@dataclass(frozen=True, order=True)
class CheckResult:
    """A check run, commit status or workflow run. `result` is PENDING or GitHub's conclusion.

    `job_id` identifies the log of a GitHub Actions job.
    """

    name: str
    node_id: str
    result: str
    summary: str = field(default="", compare=False)
    job_id: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class CommitChecks:
    """The checks on one commit that no rerun has replaced."""

    items: frozenset[CheckResult] = frozenset()

    @property
    def has_checks(self) -> bool:
        """Whether the commit has any check."""
        return bool(self.items)

    @property
    def pending(self) -> frozenset[CheckResult]:
        """The checks that have not completed."""
        return frozenset(check for check in self.items if check.result == _PENDING)

    @property
    def failed(self) -> frozenset[CheckResult]:
        """The completed checks whose conclusion is not a known passing one."""
        not_passed = frozenset(
            check for check in self.items if check.result not in _PASSING_RESULTS
        )
        return not_passed - self.pending


def fetch_checks(gh: GitHubClient, commit: str) -> CommitChecks:
    """Read all checks on `commit`. Raise GitHubError for a malformed response."""
    with translate_parse_errors(f"the checks on commit {commit[:12]}"):
        # Suites are read last, so that the suite of every check run is among them.
        contexts = _fetch_nodes(gh, commit, "CommitCheckContexts", _CONTEXTS, _parse_contexts)
        suites = _fetch_nodes(gh, commit, "CommitCheckSuites", _SUITES, _parse_suites)
    return CommitChecks(frozenset(_select_checks(contexts, suites)))


def _parse_contexts(output: str) -> _Page[_Context] | None:
    rollup = parse_reply(_ContextsReply, output).rollup
    return rollup.contexts if rollup else None


def _parse_suites(output: str) -> _Page[_CheckSuite]:
    return parse_reply(_SuitesReply, output).suites


def _fetch_nodes[Node](
    gh: GitHubClient,
    commit: str,
    operation: str,
    selection: str,
    parse_page: Callable[[str], _Page[Node] | None],
) -> list[Node]:
    """Return the nodes of every page of the connection in `selection`.

    `parse_page` returns None if the commit has no such connection, which only the first
    response may report.
    """
    arguments = ["-F", "owner={owner}", "-F", "name={repo}", "-f", f"commit={commit}"]
    arguments += ["-f", f"query={_QUERY % (operation, selection)}"]
    nodes: list[Node] = []
    cursors: list[str] = []
    while True:
        cursor_arguments = ("-f", f"cursor={cursors[-1]}") if cursors else ()
        page = parse_page(gh("api", "graphql", *arguments, *cursor_arguments))
        if page is None:
            if cursors:
                raise ValueError(f"the page after cursor {cursors[-1]!r} is missing")
            return nodes
        nodes += page.nodes
        if not page.has_next_page:
            return nodes
        if not page.end_cursor or page.end_cursor in cursors:
            raise ValueError(f"endCursor {page.end_cursor!r} does not identify a new page")
        cursors.append(page.end_cursor)


def _select_checks(
    contexts: Sequence[_Context], suites: Sequence[_CheckSuite]
) -> Iterator[CheckResult]:
    all_jobs: defaultdict[str, list[_CheckRun]] = defaultdict(list)
    for node in contexts:
        if isinstance(node, _StatusContext):
            result = _PENDING if node.state == "EXPECTED" else node.state
            yield CheckResult(node.context, node.id, result, node.description or "")
        else:
            all_jobs[node.suite_id].append(node)
    jobs_by_suite = {key: _drop_earlier_attempts(jobs) for key, jobs in all_jobs.items()}

    # GitHub creates a suite for every installed app, and one that the app ignores stays queued
    # forever. Only the suite of a workflow run is therefore a check in its own right.
    runs_by_trigger: defaultdict[tuple[str, str, str], list[tuple[_WorkflowRun, _CheckSuite]]]
    runs_by_trigger = defaultdict(list)
    for suite in suites:
        if run := suite.workflow_run:
            branch = suite.branch.name if suite.branch else ""
            runs_by_trigger[run.workflow.id, run.event, branch].append((run, suite))
    for group in runs_by_trigger.values():
        group.sort(key=lambda pair: pair[0].run_number)
        for index, (run, suite) in enumerate(group):
            later_suites = [later_suite for _, later_suite in group[index + 1 :]]
            label = f"{run.workflow.name} ({run.event})"
            yield from _select_workflow_checks(label, suite, later_suites, jobs_by_suite)
    workflow_suite_ids = {suite.id for suite in suites if suite.workflow_run}
    for suite_id in jobs_by_suite.keys() - workflow_suite_ids:
        for job in jobs_by_suite[suite_id]:
            yield CheckResult(job.name, job.id, job.result, job.summary or "")


def _select_workflow_checks(
    label: str,
    suite: _CheckSuite,
    later_suites: Sequence[_CheckSuite],
    jobs_by_suite: Mapping[str, Sequence[_CheckRun]],
) -> Iterator[CheckResult]:
    """Yield the workflow run and its jobs, except what `later_suites` of its trigger ran again."""
    reruns = [later_suite for later_suite in later_suites if later_suite.result != "SKIPPED"]
    if suite.result == _PENDING or not reruns:
        yield CheckResult(label, suite.id, suite.result)
    if any(rerun.result == _PENDING for rerun in reruns):
        return
    rerun_results: defaultdict[str, set[str]] = defaultdict(set)
    for rerun in reruns:
        for job in jobs_by_suite.get(rerun.id, ()):
            rerun_results[job.name].add(job.result)
    for job in jobs_by_suite.get(suite.id, ()):
        later_results = rerun_results[job.name]
        # A matrix job that is cancelled before its expansion has a name that no rerun repeats.
        is_obsolete = reruns and job.result == "CANCELLED" and not later_results
        if not is_obsolete and later_results <= {"SKIPPED"}:
            name = f"{label} / {job.name}"
            yield CheckResult(name, job.id, job.result, job.summary or "", job.database_id)


def _drop_earlier_attempts(jobs: Sequence[_CheckRun]) -> list[_CheckRun]:
    """Drop each of one suite's `jobs` that completed before another of its name started.

    Jobs of one name that overlap in time are distinct. If distinct ones run in sequence, the
    conclusion of their workflow run still reports a failure of the first.
    """
    latest_start: defaultdict[str, str] = defaultdict(str)
    for job in jobs:
        if job.result != "SKIPPED":
            latest_start[job.name] = max(latest_start[job.name], job.started_at or "")
    return [
        job
        for job in jobs
        if not job.completed_at
        or latest_start[job.name] <= max(job.completed_at, job.started_at or "")
    ]
