"""The results of `fab doctor` and `fab setup check`."""

from enum import StrEnum
from typing import NamedTuple


class Severity(StrEnum):
    """The level of a finding. The value is its symbol in the output."""

    OK = "✓"
    INFO = "·"
    WARNING = "⚠"
    FAILURE = "✗"


class CheckFinding(NamedTuple):
    """The result of one check, with the remedy for a problem."""

    level: Severity
    text: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.level} {self.text}" + (f"\n    {self.remedy}" if self.remedy else "")


def count_findings(findings: list[CheckFinding], level: Severity) -> int:
    """Return the number of `findings` at `level`."""
    return sum(finding.level is level for finding in findings)


def summarize_findings(findings: list[CheckFinding]) -> str:
    """Return a sentence with the numbers of failures and warnings."""
    counts = {
        level.name.lower(): count_findings(findings, level)
        for level in (Severity.FAILURE, Severity.WARNING)
    }
    parts = [f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count]
    return ", ".join(parts) + "." if parts else "All checks passed."
