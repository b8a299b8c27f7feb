from fab.stats.estimates import PlannedWork, RunEstimate, estimate_run
from fab.stats.run_history import FlakyCommand, RunHistory
from fab.stats.summary import GroupStats, compute_stats


def create_event(kind, change, time=0, **fields):
    return {"event": kind, "change": change, "name": change, "time": time, "ts": "T"} | fields


def create_attempt(change, provider, duration_s, outcome="success", **fields):
    fields |= {"provider": provider, "model": "m", "duration_s": duration_s, "outcome": outcome}
    return create_event("worker-ended", change, stage="apply", **fields)


HISTORY = RunHistory(
    [
        create_attempt("ab12", "codex", 0, outcome="outage"),
        create_attempt("ab12", "claude", 50, cost_usd=1),
        create_event("verifying", "ab12", time=100, stage="apply"),
        create_event("stage-finished", "ab12", time=110, stage="apply", size="patch"),
        create_event("rework", "ab12", reason="a merge conflict"),
        create_event("change-landed", "ab12"),
        create_attempt("cd34", "claude", 100, cost_usd=2),
        create_event("rework", "cd34", stage="review"),
        create_attempt("cd34", "codex", 200, cost_usd=3),
        create_event("verification-flaky", "cd34", command="make test"),
        create_event("stage-finished", "cd34", stage="apply"),
        create_event("change-landed", "cd34"),
        create_attempt("ef56", "codex", 10),
        create_event("change-stopped", "ef56", why="rework"),
        create_attempt("gh78", "codex", 10),
        create_attempt("gh78", "codex", "malformed"),
    ]
)


def test_changes_are_attributed_to_the_author_of_their_first_version():
    stats = compute_stats(HISTORY)
    assert stats.by_provider == [
        GroupStats("claude", 2, 2, 0.5, 1, 0.5, 180, 3),
        GroupStats("codex", 1, 0, 0, 0, None, None, None),
    ]
    assert [(each.name, each.landed) for each in stats.by_size] == [("patch", 1), ("standard", 1)]
    assert stats.flaky_commands == [FlakyCommand("make test", 1, "T", ["cd34"])]


def test_estimate_respects_sizes_jobs_and_dependencies():
    records, patch = list(HISTORY.records.values()), PlannedWork("patch", ["apply"])
    plan = {"a": patch, "b": patch}
    assert estimate_run([], plan, 1) is None
    assert estimate_run(records, plan, 1) == RunEstimate(120, 2, 1)
    assert estimate_run(records, plan, 8) == RunEstimate(60, 2, 1)
    plan["c"] = PlannedWork("deep", ["apply"], ["a", "landed"])
    assert estimate_run(records, plan, 8) == RunEstimate(240, 5, 2)
