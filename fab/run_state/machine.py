"""The state machine of a change's run state. Nothing here does I/O.

A state is in one `Phase`. `PHASE_RULES` says from which phases a transition is allowed and to which
it leads; one that is not listed is allowed in every phase and keeps it. The diagram in
docs/run-state.md is generated from that table.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple, assert_never

from fab.run_state import transitions as t
from fab.run_state.model import RunState
from fab.run_state.transitions import Transition
from fab.stage import Stage


class Phase(StrEnum):
    IDLE = "Idle"
    """No stage is active, and the work has no final commit."""
    RUNNING = "Running"
    FINISHED = "Finished"
    """The work has a final commit, which has not been merged."""
    MERGED = "Merged"
    STOPPED = "Stopped"


def get_phase(state: RunState) -> Phase:
    """Return the phase that `state` is in."""
    if state.stop:
        return Phase.STOPPED
    if state.active_stage:
        return Phase.RUNNING
    if state.merge_commit:
        return Phase.MERGED
    return Phase.FINISHED if state.final_commit else Phase.IDLE


class PhaseRule(NamedTuple):
    """A `target` of None is whichever phase the state's other fields give, but never STOPPED."""

    sources: frozenset[Phase]
    target: Phase | None


ANY_PHASE = frozenset(Phase)
LIVE_PHASES = ANY_PHASE - {Phase.STOPPED}
_RUNNING, _STOPPED = frozenset({Phase.RUNNING}), frozenset({Phase.STOPPED})
_BETWEEN_STAGES = LIVE_PHASES - _RUNNING

PHASE_RULES: Mapping[type, PhaseRule] = {
    t.StageStarted: PhaseRule(_BETWEEN_STAGES, Phase.RUNNING),
    t.GateFailed: PhaseRule(_RUNNING, Phase.RUNNING),
    t.StageEnded: PhaseRule(_RUNNING, Phase.IDLE),
    t.SingleStageEnded: PhaseRule(_RUNNING, Phase.IDLE),
    t.ReworkRequested: PhaseRule(LIVE_PHASES, Phase.IDLE),
    t.IntakeEdited: PhaseRule(LIVE_PHASES, Phase.IDLE),
    t.RevisionRequested: PhaseRule(LIVE_PHASES, Phase.IDLE),
    t.ChangeFinalized: PhaseRule(LIVE_PHASES, Phase.FINISHED),
    t.ChangeReopened: PhaseRule(LIVE_PHASES, Phase.IDLE),
    t.ReviewRepeated: PhaseRule(_BETWEEN_STAGES, Phase.IDLE),
    t.MergeConflicted: PhaseRule(_BETWEEN_STAGES, Phase.IDLE),
    t.ChangeMerged: PhaseRule(LIVE_PHASES, Phase.MERGED),
    t.BranchCreated: PhaseRule(LIVE_PHASES, Phase.IDLE),
    t.WorktreeCreated: PhaseRule(LIVE_PHASES, None),
    t.ChangeDiscarded: PhaseRule(ANY_PHASE, Phase.IDLE),
    t.ReworkExhausted: PhaseRule(LIVE_PHASES, Phase.STOPPED),
    t.ChangeStopped: PhaseRule(ANY_PHASE, Phase.STOPPED),
    t.QuestionAnswered: PhaseRule(_STOPPED, None),
    t.StopCleared: PhaseRule(_STOPPED, None),
    t.ResultCorrected: PhaseRule(_STOPPED, None),
    t.ChangeRetried: PhaseRule(_STOPPED, None),
}

_IDLE = {"active_stage": None, "final_commit": "", "merge_commit": ""}
_NO_EVIDENCE = {"verified_snapshot": "", "reviewed_snapshot": ""}
_NO_RESOLUTION = {"resolution_start": ""}
_NEW_BUDGETS = {
    "rework_count": 0,
    "conflict_count": 0,
    "recheck_count": 0,
    "merge_rework_count": 0,
    "merge_tip": "",
}


class IllegalTransitionError(Exception):
    """A transition was applied in a phase that does not allow it, which is a bug in fab."""


def apply_transition(state: RunState, transition: Transition) -> RunState:
    """Return the state that `transition` leads to from `state`."""
    rule = PHASE_RULES.get(type(transition))
    if rule and get_phase(state) not in rule.sources:
        name = type(transition).__name__
        raise IllegalTransitionError(f"{name} is not allowed in the phase {get_phase(state)}")
    return state.replace_fields(**_compute_updates(state, transition))


def _compute_updates(state: RunState, transition: Transition) -> Mapping[str, Any]:
    match transition:
        case t.ChangeClaimed(name, owner, flags):
            return {"name": name, "owner_process": owner, "flags": flags, "wait_reason": None}
        case t.ChangeReleased():
            return {"owner_process": None, "wait_reason": None}
        case t.RunStarted(is_in_place=True):
            return {} if state.is_in_place else {"is_in_place": True, "base_revision": ""}
        case t.RunStarted():
            return {"is_finalized": False}
        case t.TargetReached():
            return {"is_finalized": True, "recheck_count": 0}
        case t.WaitChanged(reason):
            return {"wait_reason": reason}
        case t.CostsRecorded(costs):
            return {"attempt_costs": {} if costs is None else {**state.attempt_costs, **costs}}

        case t.BranchCreated(branch_point):
            origin = {"branch_point": branch_point, "base_revision": "", "synced_digests": {}}
            return origin | _IDLE | _NO_EVIDENCE | _NO_RESOLUTION
        case t.WorktreeCreated(keeps_rework):
            new = {"is_setup_complete": False, "is_in_place": False, "active_stage": None}
            return new | {"rework": state.rework if keeps_rework else None}
        case t.SetupCompleted():
            return {"is_setup_complete": True}
        case t.DirectorySynced(digests):
            return {"synced_digests": dict(digests)}
        case t.ProgressSuperseded():
            return (
                {"base_revision": "", "rework": None, "last_review": None}
                | _NEW_BUDGETS
                | _NO_EVIDENCE
                | _NO_RESOLUTION
            )
        case t.ChangeDiscarded():
            kept = ("name", "owner_process", "flags", "attempt_costs")
            return {name: value for name, value in RunState() if name not in kept}

        case t.StageStarted(active_stage, base_revision):
            precedes_hydrate = Stage(active_stage.stage).position <= Stage.REVIEW.position
            return _IDLE | {
                "active_stage": active_stage,
                "base_revision": base_revision,
                "reviewed_snapshot": "" if precedes_hydrate else state.reviewed_snapshot,
            }
        case t.StageEnded():
            return _IDLE
        case t.SingleStageEnded(token, rework):
            return _IDLE | {"processed_attempt_token": token, "rework": rework, "rework_count": 0}
        case t.ReviewVoided(token):
            if state.active_stage is None or token in state.active_stage.void_attempts:
                return {}
            attempts = (*state.active_stage.void_attempts, token)
            return {"active_stage": state.active_stage.replace_fields(void_attempts=attempts)}
        case t.AttemptDiscarded(token):
            return {"processed_attempt_token": token}
        case t.HookScheduled(stage):
            return {"pending_hook_stage": stage}
        case t.SummaryRecorded(summary):
            return {"summary": state.summary or summary}

        case t.VerificationEnded(snapshot):
            return {"verified_snapshot": snapshot}
        case t.SnapshotReviewed(snapshot):
            return {"reviewed_snapshot": snapshot}
        case t.ReviewRecorded(review):
            return {"last_review": review}
        case t.IntegrityChecked(report):
            return {"integrity": report}
        case t.HiddenSourcesFound(paths):
            return {"hidden_sources": paths}
        case t.ReviewRepeated():
            return _IDLE | _NO_RESOLUTION | {"recheck_count": state.recheck_count + 1}

        case t.FailureRecorded(gate):
            is_recorded = gate in state.failed_gates[-1:]
            return {} if is_recorded else {"failed_gates": (*state.failed_gates, gate)}
        case t.FailuresResolved(stage):
            gates = (
                gate.replace_fields(is_resolved=True) if gate.stage == stage else gate
                for gate in state.failed_gates
            )
            return {"failed_gates": tuple(gates)}
        case t.GateFailed(rework, token) | t.ReworkRequested(rework, token):
            charged = {"rework_count": state.rework_count + 1, "processed_attempt_token": token}
            is_same_stage = isinstance(transition, t.GateFailed)
            return charged | {"rework": rework} | ({} if is_same_stage else _IDLE)
        case t.ReworkExhausted(stop, rework, token):
            return _IDLE | {"stop": stop, "rework": rework, "processed_attempt_token": token}
        case t.ReworkUpdated(rework):
            return {"rework": rework}
        case t.ChangeRequestsTaken(keys):
            return {"taken_change_requests": (*state.taken_change_requests, *keys)}
        case t.IntakeEdited(rework):
            # Unchanged code may not meet the new requirements, so the next review covers it all.
            last_review = state.last_review and state.last_review.replace_fields(snapshot="")
            return _IDLE | _NO_RESOLUTION | {"rework": rework, "last_review": last_review}
        case t.RevisionRequested(comment, rework):
            revisions = {"revisions": tuple(dict.fromkeys([*state.revisions, comment]))}
            return {**_compute_updates(state, t.IntakeEdited(rework)), **_NEW_BUDGETS, **revisions}
        case t.MergeConflicted(rework, is_charged):
            return _IDLE | {
                "rework": rework,
                "merge_tip": rework.merge_commit,
                "merge_rework_count": state.merge_rework_count + 1,
                "conflict_count": state.conflict_count + is_charged,
            }
        case t.ResolutionStarted(snapshot):
            return {"resolution_start": snapshot}

        case t.CandidatesStarted(count):
            return {"candidate_count": count}
        case t.CandidateWon(number):
            return {"winning_candidate": number}
        case t.WinnerAdopted(winner, snapshot, base_revision):
            inherited = {
                "rework_count": winner.rework_count,
                "summary": winner.summary,
                "integrity": winner.integrity,
                "last_review": winner.last_review,
            }
            return (
                inherited | dict.fromkeys(_NO_EVIDENCE, snapshot) | {"base_revision": base_revision}
            )
        case t.CandidatesRemoved():
            return {"candidate_count": 0, "winning_candidate": 0}

        case t.ChangeFinalized(commit):
            return _IDLE | _NO_RESOLUTION | {"final_commit": commit}
        case t.ChangeReopened(coauthors):
            return _IDLE | {"coauthors": tuple(sorted({*state.coauthors, *coauthors}))}
        case t.ApprovalRequested(request):
            return {"approval_request": request}
        case t.ChangeMerged(commit):
            return {"merge_commit": commit, "active_stage": None, "wait_reason": None}

        case t.ChangeStopped(stop, token):
            processed = token or state.processed_attempt_token
            return {"stop": stop, "processed_attempt_token": processed, "wait_reason": None}
        case t.QuestionAnswered(answer):
            question = state.stop.evidence if state.stop else ""
            return {"stop": None, "answers": (*state.answers, (question, answer))}
        case t.StopCleared():
            return {"stop": None}
        case t.ResultCorrected():
            return {"stop": None, "processed_attempt_token": ""}
        case t.ChangeRetried():
            return {"stop": None, "active_stage": None} | _NEW_BUDGETS
        case _:
            assert_never(transition)
