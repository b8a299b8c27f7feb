"""Running every check of an audit."""

from collections.abc import Mapping

from fab.audit import bypasses, evidence, generated_files, landings, leftovers, progress
from fab.audit.findings import AuditLimits, AuditResult, Finding, FindingKind
from fab.audit.inventory import Inventory, open_report_index
from fab.change.resolve import Change
from fab.change.status import Status
from fab.change.status_index import StatusIndex
from fab.project import Project

_CHECKS = (
    evidence.find_missing_evidence,
    landings.find_unreviewed_landings,
    bypasses.find_bypasses,
    progress.find_unanswered_questions,
    progress.find_delayed_changes,
    leftovers.find_leftover_worktrees,
    leftovers.find_leftover_branches,
    leftovers.find_leftover_processes,
    generated_files.find_generated_drift,
)


def audit_project(
    project: Project,
    limits: AuditLimits | None = None,
    statuses: Mapping[Change, Status] | None = None,
    index: StatusIndex | None = None,
) -> AuditResult:
    """Audit the checkout of `project`. An unreadable file is a finding, not an error. Blocks.

    `statuses` are those that the caller has already read, after taking their entries from `index`.
    """
    index = index or open_report_index(project.checkout)
    inventory = Inventory(project.checkout, limits or AuditLimits(), statuses or {}, index)
    findings: list[Finding] = []
    for run_check in _CHECKS:
        with inventory.report_read_errors():
            findings += run_check(inventory)
    findings += dict.fromkeys(inventory.read_errors)
    index.save_entries()
    ranks = {kind: rank for rank, kind in enumerate(FindingKind)}
    findings.sort(key=lambda each: (ranks[each.kind], each.change))
    return AuditResult(len(inventory.change_names), findings)
