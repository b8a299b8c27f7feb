import fcntl
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from fab.change.history import append_history_event
from fab.change.setters import add_pr
from fab.change.stage_events import HookError, fire_event, run_hook
from fab.change.stages import StageEvent, StageTransitionError
from fab.change.status import read_status
from fab.config.cascade import load_config
from fab.stage import Stage
from tests.support.changes import (
    ASSUMPTIONS_HEADER,
    PLAN,
    format_assumption_row,
    load_change,
    read_directory_contents,
    read_history,
    run_with_disk_limit,
)
from tests.support.sandbox import wait_until


def mask_timestamps(text):
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", "T", text)


def test_a_rework_cycle_leaves_its_metrics_and_history(repo):
    change = load_change(repo.add_change(stage="apply"))
    repo.run_fab("status", "finish", "ab12", "apply", "me")
    repo.run_fab("status", "fail", "ab12", "review", "me", "fix <code>")
    repo.run_fab("status", "reset", "ab12", "apply", "you", "review", "a gap")
    assert "    review: {iterations: 1}\n" in change.status_path.read_text()
    repo.run_fab("status", "finish", "ab12", "apply")
    repo.run_fab("status", "finish", "ab12", "review")
    assert (
        "stage_metrics:\n"
        '    apply: {started_at: "T", driver: you, iterations: 1, completed_at: "T"}\n'
        '    review: {started_at: "T", iterations: 2, completed_at: "T"}\n'
        '    hydrate: {started_at: "T", iterations: 1}\n'
    ) in mask_timestamps(change.status_path.read_text())
    assert mask_timestamps(change.history_path.read_text()).splitlines() == [
        '{"action":"enter","driver":"me","event":"stage-transition","stage":"review","ts":"T"}',
        '{"event":"review","result":"failed","rework":"fix \\u003ccode\\u003e","ts":"T"}',
        '{"action":"enter","driver":"you","event":"stage-transition","from":"review",'
        '"reason":"a gap","stage":"apply","ts":"T"}',
        '{"action":"re-entry","event":"stage-transition","stage":"review","ts":"T"}',
        '{"action":"enter","event":"stage-transition","stage":"hydrate","ts":"T"}',
        '{"event":"review","result":"passed","ts":"T"}',
    ]


@pytest.mark.parametrize(
    ("event", "stage", "error_text"),
    [
        ("finish", "tasks", '"tasks" stage was removed — run "fab status finish <change> apply"'),
        ("start", "spec", '"spec" stage was removed'),
        ("reset", "../x", "Invalid stage '../x'"),
        ("skip", "intake", "Cannot skip stage 'intake'"),
    ],
)
def test_rejected_event_writes_nothing(run_fab, change, event, stage, error_text):
    before = read_directory_contents(change.dir)
    assert error_text in run_fab("status", event, "ab12", stage, code=1)
    assert read_directory_contents(change.dir) == before


def test_metrics_begin_at_activation_and_stay_in_pipeline_order(run_fab, change):
    run_fab("status", "start", "ab12", "ship")
    run_fab("status", "finish", "ab12", "intake")
    assert list(read_status(change).fields["stage_metrics"]) == ["apply", "ship"]


def test_advance_recomputes_derived_fields(run_fab, change):
    change.intake_path.write_text(f"A bug.\n\n{ASSUMPTIONS_HEADER}{format_assumption_row(65)}")
    change.plan_path.write_text(PLAN)
    run_fab("status", "advance", "ab12", "intake")
    status = read_status(change)
    assert status.change_type == "fix"
    assert (status.plan, status.confidence) == ((True, 2, 3, 1), (0, 1, 0, 0, 4.8))
    assert read_history(change) == []


def test_refresh_keeps_an_explicit_type_and_the_counts_of_a_missing_section(run_fab, change):
    run_fab("status", "set-change-type", "ab12", "chore")
    run_fab("status", "set-acceptance", "ab12", "acceptance_count", 9)
    change.plan_path.write_text("## Tasks\n- [ ] One\n")
    run_fab("status", "refresh")
    status = read_status(change)
    assert (status.change_type, status.plan) == ("chore", (True, 1, 9, 0))
    saved = change.status_path.stat().st_ino
    run_fab("status", "refresh")
    assert change.status_path.stat().st_ino == saved


def test_finishing_apply_measures_the_branch(run_fab, current_repo):
    change = load_change(current_repo.add_change(stage="apply"))
    current_repo.commit_all()
    current_repo.run_git("update-ref", "refs/remotes/origin/main", "HEAD")
    current_repo.write_file("app.py", "one\ntwo\n")
    current_repo.commit_all()
    run_fab("status", "finish", "ab12", "apply")
    impact = read_status(change).true_impact
    assert (impact["net"], impact["computed_at_stage"]) == (2, "apply")
    assert run_fab("change", "list", "--show-stats").endswith(":review:active:5.0:+2")


def test_a_failing_pre_hook_blocks_start_but_not_auto_activation(run_fab, current_repo, change):
    current_repo.write_config(stage_hooks={"apply": {"pre": "echo no >&2; exit 3"}})
    error_text = run_fab("status", "start", "ab12", "apply", code=1)
    assert error_text.startswith("no\nERROR: stage hook failed: echo no >&2; exit 3: exit status 3")
    assert read_status(change).progress[Stage.APPLY] == "pending"
    run_fab("status", "finish", "ab12", "intake")
    assert read_status(change).progress[Stage.APPLY] == "active"


def test_a_failing_post_hook_leaves_the_stage_done(run_fab, current_repo, change, monkeypatch):
    current_repo.write_config(stage_hooks={"intake": {"post": "pwd; false"}})
    monkeypatch.chdir(change.dir)
    assert "stays done" in run_fab("status", "finish", "ab12", "intake", code=1)
    assert run_fab.stdout == f"{current_repo.root}\n"
    assert read_status(change).progress[Stage.INTAKE] == "done"


def test_hooks_may_call_fab_status(repo):
    change = load_change(repo.add_change())
    pre, post = (f"fab status add-issue ab12 {name}" for name in ("PRE-1", "POST-1"))
    repo.write_config(stage_hooks={"ship": {"pre": pre, "post": post}})
    repo.run_fab("status", "start", "ab12", "ship")
    repo.run_fab("status", "finish", "ab12", "ship")
    assert read_status(change).issues == ("PRE-1", "POST-1")


def test_a_caller_can_run_the_hook_itself(current_repo, change, capfd):
    current_repo.write_config(stage_hooks={"intake": {"post": "echo out; echo err >&2; false"}})
    fire_event(change, StageEvent.FINISH, Stage.INTAKE, hooks=False)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(HookError):
        run_hook(change, Stage.INTAKE, "post", load_config(change.project))
    assert capfd.readouterr() == ("out\n", "err\n")


def test_concurrent_finish_succeeds_once_and_loses_no_write(change):
    def update_status(number):
        add_pr(change, f"pr-{number}")
        try:
            return fire_event(change, StageEvent.FINISH, Stage.INTAKE)
        except StageTransitionError:
            return None

    with ThreadPoolExecutor(12) as pool:
        assert len(list(filter(None, pool.map(update_status, range(12))))) == 1
    assert len(read_status(change).prs) == 12
    assert len(read_history(change)) == 1


@pytest.mark.parametrize("blocks", [0, 4], ids=["no room at all", "none for the history"])
@pytest.mark.parametrize("args", [("status", "finish", "ab12", "intake"), ("score", "ab12")])
def test_a_full_disk_changes_nothing(repo, blocks, args):
    change = load_change(repo.add_change())
    append_history_event(change, "command", cmd="x" * 1970)
    before = read_directory_contents(change.dir)
    result = run_with_disk_limit(repo, blocks, *args)
    assert "File too large" in result.stderr
    assert (result.stdout, read_directory_contents(change.dir)) == ("", before)


def test_kill_between_writes_leaves_no_false_history_or_stale_lock(repo):
    change = load_change(repo.add_change())
    with open(change.history_path, "w") as history:
        fcntl.flock(history, fcntl.LOCK_EX)
        child = repo.spawn("fab", "status", "finish", "ab12", "intake")
        wait_until(lambda: read_status(change).progress[Stage.INTAKE] == "done")
        child.kill()
        child.wait()
    assert read_history(change) == []
    repo.run_fab("status", "finish", "ab12", "apply")
    assert [entry["stage"] for entry in read_history(change)] == ["review"]
    assert not list(change.dir.glob(".fab-tmp*"))


def test_log_appends_each_kind_of_event(run_fab, change):
    change.history_path.write_text('{"event":"cut sho')
    run_fab("log", "command", "fab-ff", "ab12", "naïve\nargs")
    run_fab("log", "confidence", "ab12", "4", "+0.5", "clarify")
    run_fab("log", "review", "ab12", "passed")
    run_fab("log", "transition", "ab12", "apply", "enter", "", "why")
    assert mask_timestamps(change.history_path.read_text()).splitlines()[1:] == [
        '{"args":"naïve\\nargs","cmd":"fab-ff","event":"command","ts":"T"}',
        '{"delta":"+0.5","event":"confidence","score":4,"trigger":"clarify","ts":"T"}',
        '{"event":"review","result":"passed","ts":"T"}',
        '{"action":"enter","event":"stage-transition","reason":"why","stage":"apply","ts":"T"}',
    ]
    assert change.history_path.read_text().startswith('{"event":"cut sho\n')
    assert "invalid score: nan" in run_fab("log", "confidence", "ab12", "nan", "+0", "x", code=1)


def test_log_command_never_fails(repo):
    change = load_change(repo.add_change())
    assert repo.run_fab("log", "command", "fab-ff").stderr == ""
    assert not change.history_path.exists()
    error_text = repo.run_fab("log", "command", "fab-ff", "nope").stderr
    assert error_text == 'Warning: fab log command: No change matches "nope".\n'
    assert "fab/ directory not found" in repo.run_fab("log", "command", "x", cwd=repo.home).stderr
    assert "Warning" in run_with_disk_limit(repo, 0, "log", "command", "x", "ab12", code=0).stderr
