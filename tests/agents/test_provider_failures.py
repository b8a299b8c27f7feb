import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.agents.provider_failures import detect_provider_failure
from fab.agents.usage import extract_final_message, read_usage
from supervisor.recovery import FailureCause
from tests.support.real_agents_cases import (
    CASES,
    RECORDED_OUTPUT_PATH,
    assert_case_output,
    use_timezone,
)

RECORDED = json.loads(RECORDED_OUTPUT_PATH.read_text())
NOW_S = datetime.fromisoformat("2026-12-30T20:00:10Z").timestamp()
CODEX = "OpenAI Codex v0.177.4\nuser\nDo it\n\nexec\nmake in /repo\n exited 2 in 9ms:\n"


@pytest.mark.parametrize("case", CASES, ids=str)
def test_recorded_cli_output_is_classified(case):
    recorded = RECORDED[str(case)]
    assert_case_output(case, recorded["output"], recorded["now_s"])


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        ("Not logged in · Please run /login", FailureCause.AUTHENTICATION),
        ("Credit balance is too low", FailureCause.AUTHENTICATION),
        (
            CODEX + "ERROR: Quota exceeded. Check your plan and billing details.",
            FailureCause.AUTHENTICATION,
        ),
        (
            CODEX + "ERROR: Missing environment variable: `OPENAI_API_KEY`.",
            FailureCause.AUTHENTICATION,
        ),
        (
            CODEX + "ERROR: Selected model is at capacity. Please try another.",
            FailureCause.TRANSIENT,
        ),
        (
            "When using Gemini API, you must specify the GEMINI_API_KEY environment variable.\n"
            "Update your environment and try again (no reload needed if using .env)!",
            FailureCause.AUTHENTICATION,
        ),
        (
            "An unexpected critical error occurred: API key not valid. (Status: 400)",
            FailureCause.AUTHENTICATION,
        ),
        (
            "API Error: Server is temporarily limiting requests (not your usage limit)",
            FailureCause.RATE_LIMIT,
        ),
        ('{"type":"system","subtype":"api_retry","error_status":429}', FailureCause.RATE_LIMIT),
        ('{"type":"system","subtype":"api_retry","error_status":null}', FailureCause.TRANSIENT),
        (
            '{"type":"error","error":{"type":"rate_limit_error","message":"Slow"}}',
            FailureCause.RATE_LIMIT,
        ),
        (
            "working\r\n\x1b[31mError: 503 Service Unavailable\x1b[0m\r\n\r\n",
            FailureCause.TRANSIENT,
        ),
        ("API Error: Connection closed mid-response", FailureCause.TRANSIENT),
        (
            '{"type":"error","message":"Reconnecting... waiting for network"}\n'
            "fab: ending the worker: no activity for 300 s\n",
            FailureCause.TRANSIENT,
        ),
        ("Prompt is too long", FailureCause.CONTEXT_FULL),
        (
            CODEX + "ERROR: Codex ran out of room in the model's context window.",
            FailureCause.CONTEXT_FULL,
        ),
        ("API Error: 429 This service is disabled for your org", FailureCause.AUTHENTICATION),
        (CODEX + "ERROR: Your workspace is out of credits.", FailureCause.AUTHENTICATION),
        (
            CODEX + "ERROR: You hit your spend cap set in your workspace.",
            FailureCause.AUTHENTICATION,
        ),
        ("error: Error code: 429 - rate limit exceeded", FailureCause.RATE_LIMIT),
    ],
)
def test_other_errors_are_classified(output, kind):
    assert detect_provider_failure(output, NOW_S).cause is kind


@pytest.mark.parametrize(
    "output",
    [
        "",
        "I added handling for 429 Too Many Requests and the rate limit, but two tests fail.",
        "The server said:\nAPI Error: 429 rate limit exceeded\nso I added a retry.",
        'It returns:\n```json\n{"error":{"code":429,"message":"rate limit exceeded"}}\n```',
        "FAILED tests/test_rate_limit.py::test_429 - assert 200 == 429",
        "Error: expected status 429, got 200",
        "ERROR: test_rate_limit (tests.Limits)",
        CODEX + "ERROR: 429 Too Many Requests\n\n",
        CODEX + '{"error":{"code":429,"message":"rate limit exceeded"}}\n\n',
        CODEX + "codex\nError: 429\ntokens used\n1,200\nError: 429\n",
        '{"type":"result","is_error":false,"result":"API Error: 429 rate limit exceeded"}',
        '{"type":"system","subtype":"api_retry","error_status":429}\n{"type":"assistant"}',
        '{"type":"user","message":{"content":"API Error: 401 Invalid API key"}}',
    ],
)
def test_error_text_in_agent_output_is_ignored(output):
    assert detect_provider_failure(output, NOW_S) is None


@pytest.mark.parametrize(
    ("words", "reset"),
    [
        ("resets 9pm (UTC)", "2026-12-30T21:01:00Z"),
        ("resets 12:30am (UTC)", "2026-12-31T00:31:00Z"),
        ("resets 8pm (UTC)", "2026-12-30T20:01:00Z"),
        ("resets 7am (Asia/Tokyo)", "2026-12-30T22:01:00Z"),
        ("resets Jan 2, 5pm (UTC)", "2027-01-02T17:01:00Z"),
        ("try again at Jan 1st, 2027 12:18 PM.", "2027-01-01T17:19:00Z"),
        ("try again in 2 days 1 hour 5 minutes.", "2027-01-01T21:05:10Z"),
        ("Please retry in 43.5s.", "2026-12-30T20:00:53.5Z"),
        ("You will regain access on 2027-01-01 at 00:00 UTC.", "2027-01-01T00:00:00Z"),
        ("usage limit reached|1798668000", "2026-12-30T22:00:00Z"),
        ("resets 7:58pm (UTC)", None),
        ("resets 9pm (Mars/Olympus)", None),
        ("resets Feb 31, 9pm (UTC)", None),
        ("try again in 9999 days", None),
    ],
)
def test_reported_reset_time_is_parsed(words, reset):
    with use_timezone("EST5EDT"):
        failure = detect_provider_failure(f"You've hit your limit · {words}\n", NOW_S)
    assert failure.reset_s == (reset and datetime.fromisoformat(reset).timestamp())


def test_reset_time_without_a_zone_is_in_the_zone_of_the_host():
    output, zone = "You've hit your usage limit. Try again at 7:00 AM.", ZoneInfo("Asia/Tokyo")
    expected = datetime.fromisoformat("2026-12-30T22:01:00Z").timestamp()
    assert detect_provider_failure(output, NOW_S, zone).reset_s == expected


@pytest.mark.parametrize(
    ("limit_type", "expected"), [("five_hour", False), ("seven_day_opus", True)]
)
def test_limit_type_selects_the_provider_or_the_model(limit_type, expected):
    output = RECORDED["claude-stream-plan-days"]["output"].replace("five_hour", limit_type)
    assert detect_provider_failure(output, NOW_S).is_model_specific is expected


KEYS = "type result is_error error message code item content usage stats models total_cost_usd"
JSON = st.recursive(
    st.sampled_from([None, True, 429, 1.5, "result", "error", "assistant", "API Error: 429"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=8,
)
CUT = st.builds(
    lambda name, start, end: RECORDED[name]["output"][start:-end],
    st.sampled_from(sorted(RECORDED)),
    st.integers(0, 500),
    st.integers(1, 500),
)


@given(CUT | JSON.map(json.dumps))
def test_arbitrary_logs_raise_no_exception(output):
    failure = detect_provider_failure(output, NOW_S)
    assert failure is None or "\n" not in failure.evidence
    assert isinstance(extract_final_message(output), str)
    assert isinstance(read_usage(output).cost_usd, float | None)


def test_recently_passed_reset_time_is_not_moved_to_the_next_day():
    at_18_28 = 1798914480
    late = detect_provider_failure("5-hour limit reached ∙ resets 6:20pm (UTC)", at_18_28)
    assert (late.cause, late.reset_s) == ("limit", None)
    assert (
        detect_provider_failure("5-hour limit reached ∙ resets 9am (UTC)", at_18_28).reset_s
        > at_18_28
    )
