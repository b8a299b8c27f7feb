"""The findings of an audit, and the limits that select them."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, NamedTuple


class FindingKind(StrEnum):
    """What a finding is about, in the order of the output."""

    UNREADABLE = "unreadable"
    MISSING_EVIDENCE = "missing-evidence"
    UNREVIEWED_LANDING = "unreviewed-landing"
    UNVERIFIABLE_LANDING = "unverifiable-landing"
    BYPASS = "bypass"
    UNANSWERED_QUESTION = "unanswered-question"
    STALE = "stale"
    FAR_BEHIND = "far-behind"
    LEFTOVER_WORKTREE = "leftover-worktree"
    LEFTOVER_BRANCH = "leftover-branch"
    LEFTOVER_PROCESS = "leftover-process"
    GENERATED_DRIFT = "generated-drift"


_FAILURES = (FindingKind.UNREADABLE, FindingKind.MISSING_EVIDENCE, FindingKind.UNREVIEWED_LANDING)


class AuditLimits(NamedTuple):
    """After `days`, an idle change is stale and a bypass is no longer reported."""

    days: int = 14
    commits_behind: int = 50


@dataclass(frozen=True)
class Finding:
    """One problem and its remedy. `change` is an id, or empty if no change is concerned."""

    kind: FindingKind
    change: str
    message: str
    remedy: str

    @property
    def severity(self) -> str:
        """`failure` or `warning`."""
        return "failure" if self.kind in _FAILURES else "warning"


@dataclass(frozen=True)
class AuditResult:
    """The findings of an audit of `change_count` changes, with failures first."""

    change_count: int
    findings: list[Finding]

    @property
    def failure_count(self) -> int:
        return sum(finding.kind in _FAILURES for finding in self.findings)

    @property
    def warning_count(self) -> int:
        return len(self.findings) - self.failure_count

    @property
    def exit_code(self) -> int:
        """2 with a failure, 1 with only warnings, and 0 with no finding."""
        return 2 if self.failure_count else int(bool(self.findings))

    def to_json(self) -> dict[str, Any]:
        """Return the object that `fab audit --json` prints."""
        return {
            "changes": self.change_count,
            "failures": self.failure_count,
            "warnings": self.warning_count,
            "findings": [{"severity": each.severity} | asdict(each) for each in self.findings],
        }
