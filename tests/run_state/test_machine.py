"""The run state machine, as tables and against a model of workers, users and kills."""

from typing import get_args

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from fab.change.stages import StageEvent, StageState, compute_stage_transitions
from fab.run_state import decisions
from fab.run_state import transitions as t
from fab.run_state.decisions import Evidence, GateFailure, LastAttempt
from fab.run_state.machine import (
    PHASE_RULES,
    IllegalTransitionError,
    Phase,
    apply_transition,
    get_phase,
)
from fab.run_state.model import (
    ActiveStage,
    CommitRange,
    FailedGate,
    IntegrityReport,
    Review,
    Rework,
    RunState,
    Stop,
    StopCode,
    WaitReason,
)
from fab.stage import STAGES, Stage
from supervisor.system.processes import ProcessIdentity

STOP = Stop(code=StopCode.QUESTION, reason="it asks", evidence="Which?")
REWORK = Rework(reason="wrong", detail="Fix it.", apply_iteration=2)
REVIEW = Review(iteration=1, is_passed=True, should_fix=("It is slow.",))
ACTIVE = ActiveStage(stage="review", iteration=1, progress={}, revision="tree")
VOID = ACTIVE.replace_fields(void_attempts=("token",))
OWNER = ProcessIdentity(1, 2, "boot")
STATES = {
    Phase.IDLE: RunState(),
    Phase.RUNNING: RunState(active_stage=ACTIVE),
    Phase.FINISHED: RunState(final_commit="final"),
    Phase.MERGED: RunState(final_commit="final", merge_commit="merged"),
    Phase.STOPPED: RunState(stop=STOP, active_stage=ACTIVE),
}
USED = RunState(
    name="name",
    rework=REWORK,
    rework_count=2,
    conflict_count=1,
    recheck_count=1,
    verified_snapshot="old",
    reviewed_snapshot="old",
    attempt_costs={"a": 1.0},
)
INTEGRITY = IntegrityReport(snapshot="tree")
GATE = FailedGate(fingerprint="f", stage="apply", command="make", error="e", attempt_key="t 0")
# Each transition, the phase that it is applied in, and fields that it must give the state USED.
EFFECTS = [
    (t.IntegrityChecked(INTEGRITY), Phase.IDLE, {"integrity": INTEGRITY}),
    (t.ApprovalRequested(CommitRange("b", "c")), Phase.FINISHED, {"approval_request": ("b", "c")}),
    (t.ChangeClaimed("new", OWNER, ("--land",)), Phase.IDLE, {"owner_process": OWNER}),
    (t.ChangeReleased(), Phase.IDLE, {"owner_process": None}),
    (t.RunStarted(is_in_place=True), Phase.IDLE, {"is_in_place": True}),
    (t.TargetReached(), Phase.FINISHED, {"is_finalized": True, "recheck_count": 0}),
    (t.WaitChanged(WaitReason("a slot")), Phase.IDLE, {"wait_reason": ("a slot", False)}),
    (t.CostsRecorded({"b": 2.0}), Phase.IDLE, {"attempt_costs": {"a": 1.0, "b": 2.0}}),
    (t.CostsRecorded(None), Phase.IDLE, {"attempt_costs": {}}),
    (t.BranchCreated("start"), Phase.MERGED, {"branch_point": "start", "reviewed_snapshot": ""}),
    (t.WorktreeCreated(keeps_rework=False), Phase.RUNNING, {"rework": None, "active_stage": None}),
    (t.SetupCompleted(), Phase.IDLE, {"is_setup_complete": True}),
    (t.DirectorySynced({"a": "1"}), Phase.IDLE, {"synced_digests": {"a": "1"}}),
    (t.ProgressSuperseded(), Phase.IDLE, {"rework_count": 0, "verified_snapshot": ""}),
    (t.ChangeDiscarded(), Phase.STOPPED, {"name": "name", "rework_count": 0, "stop": None}),
    (t.StageStarted(ACTIVE, "base"), Phase.MERGED, {"reviewed_snapshot": "", "merge_commit": ""}),
    (t.StageEnded(), Phase.RUNNING, {"active_stage": None, "reviewed_snapshot": "old"}),
    (t.SingleStageEnded("token", None), Phase.RUNNING, {"rework_count": 0, "rework": None}),
    (t.ReviewVoided("token"), Phase.RUNNING, {"active_stage": VOID}),
    (t.AttemptDiscarded("token"), Phase.RUNNING, {"processed_attempt_token": "token"}),
    (t.HookScheduled("apply"), Phase.RUNNING, {"pending_hook_stage": "apply"}),
    (t.SummaryRecorded("Added it."), Phase.RUNNING, {"summary": "Added it."}),
    (t.VerificationEnded("tree"), Phase.RUNNING, {"verified_snapshot": "tree"}),
    (t.SnapshotReviewed("tree"), Phase.RUNNING, {"reviewed_snapshot": "tree"}),
    (t.HiddenSourcesFound(("a.py",)), Phase.RUNNING, {"hidden_sources": ("a.py",)}),
    (t.ReviewRecorded(REVIEW), Phase.RUNNING, {"last_review": REVIEW}),
    (t.ReviewRepeated(), Phase.FINISHED, {"recheck_count": 2, "final_commit": ""}),
    (t.FailureRecorded(GATE), Phase.RUNNING, {"failed_gates": (GATE,)}),
    (t.FailuresResolved("apply"), Phase.RUNNING, {"failed_gates": ()}),
    (t.GateFailed(REWORK, "token"), Phase.RUNNING, {"rework_count": 3, "active_stage": ACTIVE}),
    (t.ReworkRequested(REWORK, "token"), Phase.RUNNING, {"rework_count": 3, "active_stage": None}),
    (t.ReworkExhausted(STOP, None, "token"), Phase.RUNNING, {"rework_count": 2, "stop": STOP}),
    (t.ReworkUpdated(REWORK), Phase.IDLE, {"rework_count": 2}),
    (t.ChangeRequestsTaken(("r1",)), Phase.IDLE, {"taken_change_requests": ("r1",)}),
    (t.IntakeEdited(REWORK), Phase.FINISHED, {"rework_count": 2, "final_commit": ""}),
    (t.MergeConflicted(REWORK), Phase.FINISHED, {"rework_count": 2, "conflict_count": 2}),
    (t.MergeConflicted(REWORK, is_charged=False), Phase.FINISHED, {"conflict_count": 1}),
    (t.ResolutionStarted("merged"), Phase.IDLE, {"resolution_start": "merged"}),
    (t.RevisionRequested("Rename it.", REWORK), Phase.FINISHED, {"revisions": ("Rename it.",)}),
    (t.CandidatesStarted(3), Phase.IDLE, {"candidate_count": 3}),
    (t.CandidateWon(2), Phase.IDLE, {"winning_candidate": 2}),
    (t.WinnerAdopted(RunState(), "tree", "base"), Phase.IDLE, {"reviewed_snapshot": "tree"}),
    (t.CandidatesRemoved(), Phase.IDLE, {"candidate_count": 0}),
    (t.ChangeFinalized("new"), Phase.IDLE, {"final_commit": "new"}),
    (t.ChangeReopened(("A <a@b>",)), Phase.FINISHED, {"coauthors": ("A <a@b>",)}),
    (t.ChangeMerged("merged"), Phase.FINISHED, {"merge_commit": "merged", "final_commit": "final"}),
    (t.ChangeStopped(STOP, "token"), Phase.RUNNING, {"processed_attempt_token": "token"}),
    (t.QuestionAnswered("This."), Phase.STOPPED, {"answers": (("Which?", "This."),)}),
    (t.StopCleared(), Phase.STOPPED, {"stop": None, "rework_count": 2}),
    (t.ResultCorrected(), Phase.STOPPED, {"stop": None, "processed_attempt_token": ""}),
    (t.ChangeRetried(), Phase.STOPPED, {"rework_count": 0, "conflict_count": 0}),
]  # fmt: skip


def test_table_has_every_transition():
    assert {type(row[0]) for row in EFFECTS} == set(get_args(t.Transition.__value__))


def test_transitions_set_expected_fields():
    for transition, phase, expected in EFFECTS:
        fields = {name: getattr(STATES[phase], name) for name in STATES[phase].model_fields_set}
        state = apply_transition(USED.replace_fields(**fields), transition)
        assert {name: getattr(state, name) for name in expected} == expected, transition
        assert RunState.model_validate_json(state.model_dump_json()) == state, transition


def test_phase_rules_describe_transitions():
    for transition, *_ in EFFECTS:
        phase_rule = PHASE_RULES.get(type(transition))
        for phase, state in STATES.items():
            if phase_rule and phase not in phase_rule.sources:
                with pytest.raises(IllegalTransitionError):
                    apply_transition(state, transition)
                continue
            actual = get_phase(apply_transition(state, transition))
            if phase_rule and phase_rule.target is None:
                assert actual is not Phase.STOPPED, (transition, phase)
            else:
                assert actual is (phase_rule.target if phase_rule else phase), (transition, phase)


BUDGET = 2
# A merge rework, and each recheck, repeat at most apply, review (twice if void) and hydrate.
MAX_WORKERS = 4 * (1 + BUDGET + decisions.MAX_MERGE_FAILURES + decisions.MAX_RECHECKS)
FAILURE = GateFailure("wrong", "Fix it.")


class Status:
    def __init__(self):
        self.progress = dict.fromkeys(STAGES, StageState.PENDING) | {
            Stage.INTAKE: StageState.ACTIVE
        }
        self.iterations = dict.fromkeys(STAGES, 0)

    def get_iteration_count(self, stage):
        return self.iterations[stage]

    def fire_event(self, event, stage):
        moves = compute_stage_transitions(self.progress, event, stage)
        self.progress |= moves
        for moved, state in moves.items():
            self.iterations[moved] += state is StageState.ACTIVE


class Killed(Exception):
    pass


class ChangeModel(RuleBasedStateMachine):
    """A change run by the real decisions and transitions, with its I/O modelled.

    The run is killed after a drawn number of writes. A snapshot is a number.
    """

    def __init__(self):
        super().__init__()
        self.state, self.status = RunState(), Status()
        self.snapshot = 0
        self.attempts = {}
        self.passed_verification, self.passed_review = set(), set()
        self.worker_count = self.launch_count = self.writes_left = 0

    def write(self, action, *arguments):
        if self.writes_left == 0:
            raise Killed
        self.writes_left -= 1
        action(*arguments)

    def commit_transition(self, transition):
        self.write(lambda: setattr(self, "state", apply_transition(self.state, transition)))

    def fire_event(self, event, stage):
        self.write(self.status.fire_event, event, stage)

    @precondition(lambda self: get_phase(self.state) not in (Phase.STOPPED, Phase.MERGED))
    @rule(
        writes=st.integers(1, 30),
        outcomes=st.lists(st.sampled_from(["fail", "edit", "conflict", "running", "pass"])),
    )
    def run(self, writes, outcomes):
        self.writes_left, self.outcomes = writes, outcomes
        try:
            while get_phase(self.state) not in (Phase.STOPPED, Phase.MERGED):
                self.take_action()
        except Killed:
            self.state = RunState.model_validate_json(self.state.model_dump_json())

    @rule()
    def finish_workers(self):
        self.attempts = {s: a._replace(is_running=False) for s, a in self.attempts.items()}

    @precondition(lambda self: not self.state.active_stage and not self.state.merge_commit)
    @rule()
    def edit_files(self):
        self.snapshot += 1

    @precondition(lambda self: self.state.stop)
    @rule(is_explicit=st.booleans())
    def retry_change(self, is_explicit):
        transition = decisions.decide_resumption(self.state.stop, None, is_explicit=is_explicit)
        assert bool(transition) == is_explicit
        if transition:
            self.state, self.worker_count = apply_transition(self.state, transition), 0

    def draw_outcome(self):
        return self.outcomes.pop() if self.outcomes else "pass"

    def take_action(self):
        active = self.state.active_stage
        attempt = self.attempts.get(active.stage) if active else None
        match decisions.decide_next_action(self.state, self.status, attempt, Stage.HYDRATE):
            case decisions.FireEvent(event, stage):
                self.fire_event(event, stage)
            case decisions.AbandonStage():
                self.commit_transition(t.StageEnded())
            case decisions.ResumeStage(active):
                self.run_stage(Stage(active.stage))
            case decisions.RunStage(stage) if self.has_evidence(stage):
                iteration, progress = self.status.iterations[stage], dict(self.status.progress)
                revision = str(self.snapshot)
                active = ActiveStage(
                    stage=stage, iteration=iteration, progress=progress, revision=revision
                )
                self.commit_transition(t.StageStarted(active, "base"))
                self.run_stage(stage)
            case None if self.has_evidence(None):
                self.commit_transition(t.ChangeFinalized(str(self.snapshot)))
                if self.draw_outcome() == "conflict":
                    tip = f"tip {self.launch_count}"
                    self.commit_transition(
                        decisions.decide_merge_rework(self.state, self.status, FAILURE, tip)
                    )
                    if not self.state.stop:
                        self.commit_transition(t.ResolutionStarted(str(self.snapshot)))
                else:
                    self.commit_transition(t.ChangeMerged("merged"))

    def has_evidence(self, stage):
        required, snapshot = (
            decisions.get_required_evidence(stage, self.status.progress),
            str(self.snapshot),
        )
        if required is Evidence.VERIFICATION and self.state.verified_snapshot != snapshot:
            return self.verify_snapshot(self.state.processed_attempt_token)
        if required is Evidence.REVIEW and self.state.reviewed_snapshot != snapshot:
            self.commit_transition(decisions.decide_recheck(self.state, ["a.py"]))
            if not self.state.stop:
                self.fire_event(StageEvent.RESET, Stage.REVIEW)
            return False
        return True

    def verify_snapshot(self, token):
        if self.draw_outcome() == "fail":
            self.commit_transition(
                decisions.decide_rework(self.state, self.status, FAILURE, BUDGET, token)
            )
            return False
        self.passed_verification.add(str(self.snapshot))
        self.commit_transition(t.VerificationEnded(str(self.snapshot)))
        return True

    def launch_worker(self, stage, iteration):
        assert not any(each.is_running for each in self.attempts.values()), "two workers at once"
        assert stage is not Stage.REVIEW or str(self.snapshot) in self.passed_verification
        self.worker_count, self.launch_count = self.worker_count + 1, self.launch_count + 1
        self.attempts[stage] = LastAttempt(str(self.launch_count), iteration, is_running=True)
        self.snapshot += stage is Stage.APPLY

    def run_stage(self, stage):
        while self.state.active_stage and not self.state.stop:
            iteration, attempt = self.state.active_stage.iteration, self.attempts.get(stage)
            if not (attempt and decisions.is_unprocessed(self.state, attempt, iteration)):
                self.write(self.launch_worker, stage, iteration)
            if (outcome := self.draw_outcome()) == "running":
                raise Killed
            self.finish_workers()
            token = self.attempts[stage].token
            if stage is Stage.APPLY and not self.verify_snapshot(token):
                continue
            if stage is Stage.REVIEW and not self.review_snapshot(token, outcome):
                continue
            self.fire_event(StageEvent.FINISH, stage)
            self.commit_transition(t.StageEnded())

    def review_snapshot(self, token, outcome):
        if outcome == "fail":
            self.commit_transition(
                decisions.decide_rework(self.state, self.status, FAILURE, BUDGET, token)
            )
            return False
        if outcome == "edit":
            self.commit_transition(t.ReviewVoided(token))
        snapshot = self.state.active_stage.revision
        transition = decisions.decide_passed_review(self.state, token, snapshot)
        self.commit_transition(transition)
        if isinstance(transition, t.SnapshotReviewed):
            assert outcome != "edit"
            self.passed_review.add(snapshot)
        return isinstance(transition, t.SnapshotReviewed)

    @invariant()
    def evidence_belongs_to_final_snapshot(self):
        if self.state.final_commit:
            assert self.state.final_commit in self.passed_verification & self.passed_review

    @invariant()
    def loops_are_bounded(self):
        assert self.state.rework_count <= BUDGET
        assert self.worker_count <= MAX_WORKERS


TestChangeModel = ChangeModel.TestCase
TestChangeModel.settings = settings(max_examples=150, stateful_step_count=25)
