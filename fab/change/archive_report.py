"""The outcome of each step of an archive or a restore, as YAML or as a report for people."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fab.change.archive_ledger import LEDGER_FILE
from fab.change.resolve import ACTIVE_CHANGE_LINK, parse_change_id
from supervisor.errors import FabError, describe_error

_LABELS = {"delete": "Deleted", "restore": "Restored", "move": "Moved"}
_STEP_ORDER = ("delete", "restore", "move", "ledger", "index", "backlog", "pointer")
# The key is an outcome, after its step or its action where the outcome alone is ambiguous.
_MESSAGES = {
    "deleted": "✓ fab/changes/{name}/ (staged)",
    "restore restored": "✓ fab/changes/{name}/ (staged)",
    "move restored": "✓ fab/changes/{name}/",
    "moved": "✓ fab/changes/archive/",
    "already_in_changes": "— already restored",
    "appended": f"✓ entry appended to {LEDGER_FILE}",
    "ledger removed": f"✓ entry removed from {LEDGER_FILE}",
    "removed": "✓ entry removed",
    "created": "✓ created",
    "updated": "✓ updated",
    "not_found": "— entry not found",
    "backlog not_found": "— no match",
    "marked": "✓ [{id}] marked done",
    "already": "— already done",
    "cleared": f"✓ {ACTIVE_CHANGE_LINK} removed",
    "switched": f"✓ {ACTIVE_CHANGE_LINK} updated",
    "archive skipped": "— skipped, not active",
    "restore skipped": "— not requested",
    "failed": "✗ failed",
}


@dataclass
class ArchiveReport:
    """The outcome of each of the `steps` of `action`. `errors` has the cause of each failure."""

    action: str
    name: str
    steps: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    def run_step(self, step: str, action: Callable[[], str]) -> None:
        """Record the outcome that `action` returns under `step`, or "failed" if it raises."""
        try:
            self.steps[step] = action()
        except (FabError, OSError) as error:
            self.record_failure(step, error)

    def record_failure(self, step: str, error: FabError | OSError) -> None:
        """Record that `step` failed with `error`."""
        self.steps[step] = "failed"
        self.errors.append(f"could not update the {step}: {describe_error(error)}")

    def format_yaml(self) -> str:
        """Format a `key: value` line for the action, the name and each step."""
        fields = {"action": self.action, "name": self.name} | self.steps
        return "\n".join(f"{key}: {value}" for key, value in fields.items())

    def format_summary(self) -> str:
        """Format the output of `--report`. Its last line says "complete" if no step failed."""
        title = self.action.capitalize()
        lines = [f"{title}: {self.name}", ""]
        for step in sorted(self.steps, key=_STEP_ORDER.index):
            outcome = self.steps[step]
            keys = (f"{step} {outcome}", f"{self.action} {outcome}", outcome)
            template = next((_MESSAGES[key] for key in keys if key in _MESSAGES), outcome)
            label = f"{_LABELS.get(step, step.capitalize())}:"
            lines.append(
                f"{label:10}{template.format(name=self.name, id=parse_change_id(self.name))}"
            )
        return "\n".join(lines if self.errors else [*lines, "", f"{title} complete."])
