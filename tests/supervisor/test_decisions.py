from graphlib import CycleError

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import rate_limits
from supervisor.scheduler import sort_by_critical_path
from supervisor.state import (
    DispatchState,
    Liveness,
    ResultFileState,
    TerminationReason,
    derive_state,
)
from supervisor.system import systemd_scope

STATE_INPUTS = st.fixed_dictionaries(
    {
        "pane": st.booleans(),
        "liveness": st.sampled_from(Liveness),
        "exit_code": st.sampled_from([None, 0, 1, 124]),
        "result": st.sampled_from(ResultFileState),
        "termination_reason": st.sampled_from([None, *TerminationReason]),
    }
)


@given(STATE_INPUTS)
def test_done_requires_complete_result_and_orphaned_requires_gone_worker(inputs):
    state = derive_state(**inputs)
    assert state is not DispatchState.DONE or inputs["result"] is ResultFileState.READY
    assert (
        state is not DispatchState.DONE
        or inputs["termination_reason"] is not TerminationReason.KILLED
    )
    assert state is not DispatchState.ORPHANED or inputs["liveness"] is Liveness.GONE
    if inputs["pane"]:
        assert state is not DispatchState.NO_RESULT
        assert state is not DispatchState.FAILED or inputs["exit_code"]


@st.composite
def draw_graph(draw):
    names = draw(st.permutations("abcdefgh"))
    return {
        n: draw(st.sets(st.sampled_from(names[:i]))) if i else set() for i, n in enumerate(names)
    }


@given(draw_graph())
def test_every_job_sorts_after_its_dependencies(dependencies):
    order = sort_by_critical_path(dependencies)
    assert sorted(order) == sorted(dependencies)
    assert all(dependencies[job] <= set(order[:index]) for index, job in enumerate(order))


def test_longest_chain_sorts_first_and_cycle_raises():
    assert sort_by_critical_path({"alone": [], "c": ["b"], "b": ["a"], "a": []}) == [
        "a",
        "b",
        "alone",
        "c",
    ]
    with pytest.raises(CycleError):
        sort_by_critical_path({"a": ["b"], "b": ["a"]})


def test_backoff_doubles_up_to_maximum_and_ignores_attempts_already_running():
    rate_limit, waits = None, []
    for now in range(0, 100_000, 10_000):
        rate_limit = rate_limits.compute_rate_limit(rate_limit, now - 1, now, None, "429")
        assert (
            rate_limits.compute_rate_limit(rate_limit, now - 5, now + 1, None, "429") == rate_limit
        )
        waits.append(rate_limit.until_s - now)
    assert waits == [30, 60, 120, 240, 480, 960, 1800, 1800, 1800, 1800]


def test_damaged_rate_limits_are_ignored_and_replaced(tmp_path):
    store = rate_limits.RateLimitStore(tmp_path / "holds")
    store.dir.mkdir()
    for text in ("{", "[1]", '{"p": {"since_s": 1, "until_s": "x", "strikes": 1, "evidence": ""}}'):
        (store.dir / "holds.json").write_text(text)
        assert store.read_rate_limits() == {}
        store.record_rate_limit("p", 0, 10, 100, "429")
        assert store.read_rate_limits()["p"].until_s == 100


def test_one_probe_launches_first_after_backoff(tmp_path):
    store = rate_limits.RateLimitStore(tmp_path / "holds")
    store.dir.mkdir()
    store.record_rate_limit("p", 0, 10, 100, "429")
    assert store.request_launch("p", "a", 40) == 60
    assert [store.request_launch("p", requester, 100) for requester in "aba"] == [
        0,
        rate_limits.PROBE_TIMEOUT_S,
        0,
    ]
    store.clear_rate_limits("b")
    assert "p" in store.read_rate_limits()
    assert store.request_launch("p", "b", 100 + rate_limits.PROBE_TIMEOUT_S) == 0
    assert store.read_rate_limits() == {}


def test_logout_is_a_risk_where_systemd_kills_user_processes(current_repo):
    systemd_scope.get_scope_prefix.cache_clear()
    assert systemd_scope.check_logout_risk(current_repo.root) is None
    current_repo.write_file("run/systemd/system/x", "")
    current_repo.write_file("etc/systemd/logind.conf", "[Login]\nKillUserProcesses=yes\n")
    assert "enable-linger" in systemd_scope.check_logout_risk(current_repo.root)
    current_repo.write_file("etc/systemd/logind.conf.d/a.conf", "KillUserProcesses=no\n")
    assert systemd_scope.check_logout_risk(current_repo.root) is None
