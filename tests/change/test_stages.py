from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.change.instance_lookup import get_progress_rank
from fab.change.stage_events import apply_event
from fab.change.stages import (
    ALLOWED_STATES,
    StageEvent,
    StageState,
    StageTransitionError,
    compute_stage_transitions,
    find_progress_violations,
    get_current_stage,
    get_display_stage,
)
from fab.change.status import parse_status
from fab.change.status_transaction import StatusTransaction
from fab.change.summaries import format_progress_line
from fab.formats import Formats
from fab.stage import STAGES, Stage

event_sequences = st.lists(
    st.tuples(st.sampled_from(StageEvent), st.sampled_from(Stage)), max_size=30
)


def build_progress(states):
    return dict(zip(STAGES, map(StageState, states.split() + ["pending"] * 6), strict=False))


@pytest.mark.parametrize(
    ("before", "event", "stage", "after"),
    [
        ("active", "advance", "intake", "ready"),
        ("ready", "finish", "intake", "done active"),
        ("done active skipped", "finish", "apply", "done done skipped"),
        ("done done active", "fail", "review", "done done failed"),
        ("done done failed", "start", "review", "done done active"),
        ("done done failed skipped", "reset", "apply", "done active"),
        ("done active pending done", "skip", "apply", "done skipped skipped done skipped skipped"),
    ],
)
def test_event_updates_its_stage_and_later_stages(before, event, stage, after):
    progress = build_progress(before)
    assert progress | compute_stage_transitions(
        progress, StageEvent(event), Stage(stage)
    ) == build_progress(after)


@pytest.mark.parametrize(
    ("before", "event", "stage", "expected_error"),
    [
        ("done active", "fail", "apply", "current state is 'active', no valid transition"),
        ("done done", "finish", "apply", "current state is 'done', no valid transition"),
        ("active", "skip", "intake", "target state 'skipped' is not allowed for this stage"),
        ("done done done done active", "advance", "ship", "target state 'ready' is not allowed"),
    ],
)
def test_invalid_transition_names_event_and_state(before, event, stage, expected_error):
    with pytest.raises(
        StageTransitionError, match=f"^Cannot {event} stage '{stage}' — {expected_error}"
    ):
        compute_stage_transitions(build_progress(before), StageEvent(event), Stage(stage))


@pytest.mark.parametrize(
    ("states", "current", "display_stage", "line"),
    [
        ("ready", "intake", "intake:ready", "intake ◷"),
        ("done active", "apply", "apply:active", "intake → apply ⏳"),
        ("done done failed", "hydrate", "review:failed", "intake → apply → review ✗"),
        ("done skipped", "review", "apply:skipped", "intake → apply ⏭"),
        ("pending", "review-pr", "intake:pending", ""),
        ("done " * 6, "review-pr", "review-pr:done", " → ".join(STAGES) + " ✓"),
        ("done " * 5 + "failed", "review-pr", "review-pr:failed", " → ".join(STAGES) + " ✗"),
    ],
)
def test_current_and_display_stage(states, current, display_stage, line):
    progress = build_progress(states)
    assert get_current_stage(progress) == current
    assert ":".join(get_display_stage(progress)) == display_stage
    assert format_progress_line(progress, Formats()) == line


@given(event_sequences)
def test_no_event_sequence_reaches_forbidden_state_or_changes_earlier_stage(event_sequence):
    progress = build_progress("active")
    for event, stage in event_sequence:
        with suppress(StageTransitionError):
            transitions = compute_stage_transitions(progress, event, stage)
            assert min(each.position for each in transitions) == stage.position
            progress |= transitions
        assert all(state in ALLOWED_STATES[each] for each, state in progress.items())


@given(st.lists(st.sampled_from(StageEvent), max_size=30))
def test_events_at_the_displayed_stage_keep_the_file_valid(events):
    progress = build_progress("active")
    for event in events:
        with suppress(StageTransitionError):
            progress |= compute_stage_transitions(progress, event, get_display_stage(progress)[0])
        assert not find_progress_violations(progress)


@given(event_sequences)
def test_every_event_increases_progress_rank_and_logs_each_activation(event_sequence):
    text, entered = "progress:\n  intake: active\n", 0
    for event, stage in event_sequence:
        draft = StatusTransaction(text, Path("status"))
        with suppress(StageTransitionError):
            apply_event(draft, event, stage, Formats())
            text = draft.render_text()
            status = parse_status(text, draft.source)
            entered += draft.history.count("stage-transition")
            assert get_progress_rank(status) > get_progress_rank(draft.original)
            assert sum(map(status.get_iteration_count, STAGES)) == entered
