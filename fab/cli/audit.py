"""`fab audit`."""

from itertools import groupby
from typing import Annotated

import typer

from fab.audit.findings import AuditLimits, AuditResult
from fab.audit.runner import audit_project
from fab.cli.output import print_json
from fab.cli.params import JsonFlag
from fab.project import require_project
from supervisor.text import truncate_line

_DEFAULTS = AuditLimits()
_MAX_FINDINGS_PER_KIND = 50


def run_audit(
    days: Annotated[
        int, typer.Option(min=0, help="When an idle change is stale, and a bypass is old.")
    ] = _DEFAULTS.days,
    behind: Annotated[
        int, typer.Option(min=1, help="The commits by which a branch is far behind.")
    ] = _DEFAULTS.commits_behind,
    as_json: JsonFlag = False,
) -> None:
    """Check evidence, landed commits, bypasses, delays, leftovers and generated files.

    Each finding names its remedy. Exits 0 with no finding, 1 for warnings and 2 for failures.

    Example:
      fab audit
      fab audit --days 30 --json
    """
    result = audit_project(require_project(), AuditLimits(days, behind))
    if as_json:
        print_json(result.to_json())
    else:
        _print_findings(result)
    raise typer.Exit(result.exit_code)


def _print_findings(result: AuditResult) -> None:
    for kind, group in groupby(result.findings, lambda each: each.kind):
        findings = list(group)
        for each in findings[:_MAX_FINDINGS_PER_KIND]:
            subject = f"{each.severity}: {kind}{each.change and ' ' + each.change}"
            print(truncate_line(f"{subject}: {each.message}", 1000))
            print(f"  remedy: {truncate_line(each.remedy, 1000)}")
        if omitted := findings[_MAX_FINDINGS_PER_KIND:]:
            print(f"and {len(omitted)} more of the kind {kind}, which --json lists")
    counts = {
        "change": result.change_count,
        "failure": result.failure_count,
        "warning": result.warning_count,
    }
    print("audited", ", ".join(f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items()))
