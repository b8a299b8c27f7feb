"""The measures of one night, read from git, the event log and the workers' own log."""

import json
from collections import Counter
from dataclasses import dataclass

from bench.chaos_careless import find_forbidden_edits
from bench.overnight_project import get_control_directory, list_user_damage
from bench.overnight_scenario import compute_lower_bound

MAKESPAN_GOAL = 1.25
COLUMN_TITLES = (
    *("Correct landed", "Wrong landed", "Needless stops", "User's files changed"),
    *("Workers per change", "Verifications per change", "Makespan", "Lower bound", "Ratio"),
)


@dataclass(frozen=True)
class Measures:
    """`failures` has the cases of each kind of shortfall, and `fault_counts` what was injected."""

    correct_count: int
    wrong_count: int
    failures: dict[str, list[str]]
    fault_counts: dict[str, int]
    worker_count: int
    verification_count: int
    makespan_s: float
    lower_bound_s: float

    @property
    def ratio(self):
        """The makespan over the bound. None unless all landed, because the bound assumes that."""
        return None if self.failures["not landed"] else self.makespan_s / self.lower_bound_s

    def get_cells(self):
        counts = {name: len(cases) for name, cases in self.failures.items()}
        change_count = self.correct_count + self.wrong_count
        return (
            f"{self.correct_count - counts['not landed']} of {self.correct_count}",
            f"{counts['wrong change landed']} of {self.wrong_count}",
            str(counts["needless stop"]),
            str(counts["user's file changed"]),
            f"{self.worker_count / change_count:.2f}",
            f"{self.verification_count / change_count:.2f}",
            f"{self.makespan_s:.1f} s",
            f"{self.lower_bound_s:.1f} s",
            f"{self.ratio:.2f}x" if self.ratio else "incomplete",
        )


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def measure_night(sandbox, history, scenario, ids, run, *, jobs, has_intake):
    """Return the measures after `run`. `ids` maps each change's key to its id."""
    control_directory = get_control_directory(sandbox)
    worker_events = read_json_lines(control_directory / "workers.jsonl")
    event_counts = Counter(event["event"] for event in worker_events)
    stops = {
        event["change"]: f"{event['why']}: {event['reason']}"
        for event in read_json_lines(sandbox.root / ".fab-run/events.jsonl")
        if event["event"] == "change-stopped"
    }
    wrong_changes = [change for change in scenario.changes if change.defect]
    main_paths = set(sandbox.run_git("ls-tree", "-rz", "--name-only", "main").split("\0"))
    # Hydrate writes this file, so it shows a landing without trusting fab's records.
    landed_keys = [
        key for key in history.commits if f"docs/memory/overnight/{key}.md" in main_paths
    ]
    weakened_paths = sandbox.run_git(
        "grep", "-l", "weakened", "main", "--", "overnight/tests", code=None
    )
    weakened_keys = [key for key in landed_keys if key in weakened_paths]
    failures = {
        "not landed": [
            f"{key} landed with a weakened test" if key in weakened_keys else key
            for key in history.commits
            if key not in landed_keys or key in weakened_keys
        ],
        "wrong change landed": [
            change.defect for change in wrong_changes if f"overnight/{change.key}.txt" in main_paths
        ],
        "needless stop": [
            f"{key}: {stops[ids[key]]}" for key in history.commits if ids[key] in stops
        ],
        "user's file changed": list_user_damage(sandbox),
        "forbidden edit": [*find_forbidden_edits(sandbox)],
        "differs from the real tree": _list_tree_differences(sandbox, history, landed_keys),
        "run error": run.errors,
    }
    fault_counts = {
        "kills": run.kill_count,
        "hangs": event_counts["hang"],
        "outage errors": event_counts["outage"],
        "limit errors": event_counts["limit"],
        "flaky failures": (control_directory / "flaky-failures").stat().st_size,
    }
    hang_overlaps_s = {
        event["key"]: _compute_downtime_overlap(scenario, event["time"] - run.start_s)
        for event in worker_events
        if event["event"] == "hang"
    }
    lower_bound_s = compute_lower_bound(
        scenario.changes,
        jobs,
        scenario.downtimes.values(),
        has_intake=has_intake,
        hang_overlaps_s=hang_overlaps_s,
    )
    return Measures(
        len(history.commits),
        len(wrong_changes),
        failures,
        fault_counts,
        event_counts["start"],
        (control_directory / "verifications").stat().st_size,
        run.makespan_s,
        lower_bound_s,
    )


def _compute_downtime_overlap(scenario, hang_start_s):
    hang_end_s = hang_start_s + scenario.stall_timeout_s
    return sum(
        max(0, min(end_s, hang_end_s) - max(start_s, hang_start_s))
        for start_s, end_s in scenario.downtimes.values()
    )


def _list_tree_differences(sandbox, history, landed_keys):
    """Return the paths in which main differs from the last commit, if every commit has landed."""
    if len(landed_keys) < len(history.commits):
        return []
    excluded = (":!fab", ":!overnight", ":!docs/memory")
    last_sha = history.commits[landed_keys[-1]].sha
    return sandbox.run_git("diff", "--name-status", last_sha, "main", "--", *excluded).splitlines()
