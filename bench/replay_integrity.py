"""The replay's declarations of changed tests, and its figures on the checks of test integrity."""

import re
from collections import Counter

from fab.project import Project
from fab.run_state.store import read_run_state

_INTEGRITY_REWORK = re.compile("likely secret|does not declare")


def format_declaration(commit):
    """Return the plan's section for `commit`. It does not use fab's own notion of a test path."""
    paths = sorted(commit.paths - commit.added_paths)
    entries = [
        f"- `{path}`: the intake requires it: {commit.subject}\n"
        for path in paths
        if re.search("test|spec", path, re.I)
    ]
    return "".join(["\n## Test Changes\n\n", *entries]) if entries else ""


def is_fix(commit):
    return bool(re.match(r"fix", commit.subject, re.I))


def list_false_alarms(events):
    """Return each time that a check of test integrity sent a real commit back to apply."""
    return [
        f"{event['change']}: {event['reason']}"
        for event in events
        if event["event"] == "rework" and _INTEGRITY_REWORK.search(event["reason"])
    ]


def print_integrity_summary(root, change_ids):
    states = (read_run_state(Project(root), change_id) for change_id in change_ids)
    reports = [state.integrity for state in states if state.integrity]
    outcomes = {
        "with the base's tests": Counter(each.base_tests for each in reports if each.edited_tests),
        "a fix's tests on the base": Counter(
            each.regression for each in reports if each.regression
        ),
    }
    for title, counts in outcomes.items():
        listed = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
        print(f"{title}: {listed or 'none'}")
    print(f"changes with a warning for the reviewer: {sum(bool(r.warnings) for r in reports)}")
