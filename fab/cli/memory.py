"""`fab docs-index` and `fab memory-index`."""

import posixpath
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import typer

from fab.cli.output import print_json
from fab.config.docs_roots import MEMORY_DIR, ROOTS_KEY, DocsRoot, read_roots
from fab.formats import delegate_to_engine
from fab.memory.generate import FileUpdate, compute_updates
from fab.memory.history import ChangeRegistry
from fab.memory.lint import LintFinding, lint_memory_tree
from fab.memory.tree import read_memory_tree
from fab.project import Project, require_project
from supervisor.errors import FabError
from supervisor.text import strip_control_characters

_BLOCKING_MESSAGES = (
    "these values are invalid and must not be copied into an index:",
    "→ edit each listed file, then regenerate. Frontmatter needs its closing `---` and balanced "
    "quotes; a `description:` must fit the length limit and cite no change id (FKF §3.2).",
)
_MEMORY_LOSS_REMEDY = (
    "→ run /docs-reorg-memory to remediate (it relocates removal-history rows to "
    "_shared/removed-domains.md and backfills description: frontmatter via /docs-hydrate-memory) "
    "before regenerating."
)
_LOSS_REMEDY = "→ move what you want to keep into its file or the manual block, then regenerate."
_MAX_WARNINGS_PER_KIND = 5

CheckFlag = Annotated[bool, typer.Option("--check", help="Compare; write nothing.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="With --check, print JSON.")]
RebuildFlag = Annotated[
    bool, typer.Option("--rebuild", help="Discard the logs' entries and rebuild them from git.")
]


def index_docs(
    root: Annotated[
        str | None, typer.Argument(help="A path of docs_index.roots. By default, every one.")
    ] = None,
    check: CheckFlag = False,
    as_json: JsonFlag = False,
    rebuild: RebuildFlag = False,
) -> None:
    """Regenerate the indexes and logs of the documentation roots.

    The roots are docs_index.roots, or else docs/memory. Indexes list the `description:` of each
    file, and keep their manual block. Logs keep the entries they have, and gain one for each file
    that a change's commit has touched since. Findings go to stderr: ✖ fails --check, ⚠ is advice.

    --check exits 0 if all is current, 1 if something is out of date or has a ✖, and 2 if
    regenerating would destroy a description, row or heading that only an index holds.

    Example:
      fab docs-index
      fab docs-index docs/specs --check --json
    """
    project = require_project()
    _select_engine(project, check)
    _index_roots(project, _select_roots(project, root), check, as_json, rebuild)


def index_memory(
    check: CheckFlag = False, as_json: JsonFlag = False, rebuild: RebuildFlag = False
) -> None:
    """Regenerate the indexes and logs of docs/memory, as `fab docs-index docs/memory` does.

    Example:
      fab memory-index
      fab memory-index --check --json
    """
    project = require_project()
    _select_engine(project, check)
    roots = _select_roots(project, MEMORY_DIR)
    if roots[0].formats.index_command != "memory-index":
        _print_to_stderr(["fab memory-index is deprecated; use fab docs-index docs/memory"])
    _index_roots(project, roots, check, as_json, rebuild)


def _select_engine(project: Project, check: bool) -> None:
    """Delegate if the pin is unknown. A check writes nothing, so it also runs without an engine."""
    with suppress(*([FabError] if check else [])):
        delegate_to_engine(project, "regenerate the indexes")


def _select_roots(project: Project, path: str | None) -> list[DocsRoot]:
    roots = read_roots(project)
    if path is None:
        return roots
    if selected := [root for root in roots if root.path == posixpath.normpath(path)]:
        return selected
    raise FabError(f'root "{path}" is not configured; add it to {ROOTS_KEY}')


def _index_roots(
    project: Project, roots: Sequence[DocsRoot], check: bool, as_json: bool, rebuild: bool
) -> None:
    registry = ChangeRegistry(project)
    updates: list[FileUpdate] = []
    findings: list[LintFinding] = []
    for root in roots:
        tree = read_memory_tree(project, root)
        updates += compute_updates(project, tree, registry, rebuild=rebuild and not check)
        findings += lint_memory_tree(project.root, tree, registry.ids)
    is_original = roots[0].formats.index_command == "memory-index"
    shown = findings if is_original else _limit_warnings(findings)
    _print_to_stderr(finding.format_message() for finding in shown)
    for kind, total in sorted(Counter(finding.kind for finding in findings).items()):
        if omitted_count := total - sum(finding.kind == kind for finding in shown):
            _print_to_stderr([f"warning: [{kind}] … and {omitted_count} more ({total} total)"])
    if check and as_json:
        total = sum(finding.is_advisory for finding in findings)
        totals = {} if is_original else {"warnings_total": total}
        raise typer.Exit(_print_check_json(updates, shown, totals))
    if check:
        raise typer.Exit(_report_check(roots, updates, findings))
    for update in updates:
        update.write_file(project)
        action = "Removed" if update.new is None else "Updated"
        print(f"{action}: {strip_control_characters(update.path)}")
    if not updates:
        print(f"{'Memory' if is_original else 'Documentation'} indexes already up to date.")


def _limit_warnings(findings: Iterable[LintFinding]) -> list[LintFinding]:
    """Return every blocking finding, and the first warnings of each kind."""
    counts: Counter[str] = Counter()
    shown = []
    for finding in findings:
        counts[finding.kind] += 1
        if finding.is_blocking or counts[finding.kind] <= _MAX_WARNINGS_PER_KIND:
            shown.append(finding)
    return shown


def _get_tier(updates: Sequence[FileUpdate]) -> int:
    return 2 if any(update.losses for update in updates) else 1 if updates else 0


def _print_check_json(
    updates: list[FileUpdate], findings: list[LintFinding], totals: dict[str, int]
) -> int:
    """Print the result of --check --json, and return the exit code."""
    blocking = [finding.to_json() for finding in findings if finding.is_blocking]
    print_json(
        {
            "tier": _get_tier(updates),
            "drift": bool(updates),
            "losses": [asdict(loss) for update in updates for loss in update.losses],
            "malformed": blocking,
            "warnings": [finding.to_json() for finding in findings if finding.is_advisory],
            **totals,
        }
    )
    return max(_get_tier(updates), 1 if blocking else 0)


def _report_check(
    roots: Sequence[DocsRoot], updates: list[FileUpdate], findings: list[LintFinding]
) -> int:
    """Print the result of --check, and return the exit code."""
    blocking = [finding for finding in findings if finding.is_blocking]
    is_malformed = any(finding.kind.startswith("malformed") for finding in blocking)
    problem = "malformed frontmatter" if is_malformed else "blocking `description:` findings"
    _print_findings(
        problem, _BLOCKING_MESSAGES, [(item.kind, item.path, item.detail) for item in blocking]
    )
    command = roots[0].formats.index_command
    is_original = command == "memory-index"
    content_kind = "curated" if is_original else "hand-managed"
    loss_messages = (
        f"regenerating would wipe {content_kind}/historical content:",
        _MEMORY_LOSS_REMEDY if all(root.is_memory for root in roots) else _LOSS_REMEDY,
    )
    losses = [(item.category, item.path, item.detail) for each in updates for item in each.losses]
    _print_findings("destructive loss", loss_messages, losses)
    tier, subject = _get_tier(updates), "memory index" if is_original else "documentation index"
    fix_hint = f"fix the file(s) above and re-run `fab {command}`"
    if tier == 1 and blocking:
        raise FabError(f"{subject} out of date and {problem} — regenerate, then {fix_hint}")
    if tier == 1:
        raise FabError(f"{subject} out of date — run `fab {command}`")
    if tier == 0 and blocking:
        raise FabError(f"{problem} — {fix_hint}")
    return tier


def _print_findings(
    title: str, messages: tuple[str, str], items: list[tuple[str, str, str]]
) -> None:
    lines = [f"  [{kind}] {path}{f': {detail}' if detail else ''}" for kind, path, detail in items]
    if lines:
        _print_to_stderr([f"{title} — {messages[0]}", *lines, messages[1]])


def _print_to_stderr(lines: Iterable[str]) -> None:
    sys.stderr.write(strip_control_characters("".join(f"{line}\n" for line in lines)))
