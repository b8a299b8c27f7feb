"""Replies of the mock model, and what fab must parse from each real CLI's output after them."""

import os
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from fab.agents.provider_failures import detect_provider_failure
from fab.agents.usage import AgentUsage, extract_final_message, read_usage
from supervisor.recovery import FailureCause
from tests.support.mock_model import ErrorReply, ShellReply, TextReply, script_replies

RECORDED_OUTPUT_PATH = Path(__file__).with_name("real_agents_output.json")
LAST_MESSAGE = (
    "The client now retries after:\nAPI Error: 429 rate limit exceeded\n\nSTATUS: success"
)
MODES = {
    "claude": {
        "plain": "",
        "json": "--output-format json",
        "stream": "--output-format stream-json --verbose",
    },
    "codex": {"plain": "", "stream": "--json"},
    "gemini": {"plain": "", "json": "-o json", "stream": "-o stream-json"},
}
EXPECTED_CAUSES = {
    "ok": None,
    "400": None,
    "401": FailureCause.AUTHENTICATION,
    "429": FailureCause.RATE_LIMIT,
    "500": FailureCause.TRANSIENT,
    "529": FailureCause.TRANSIENT,
    "0": FailureCause.TRANSIENT,
    "plan-hours": FailureCause.RATE_LIMIT,
    "plan-days": FailureCause.RATE_LIMIT,
}
RESETS_IN_S = {"plan-hours": 2 * 3600, "plan-days": 3 * 86400}


@dataclass(frozen=True)
class AgentOutputCase:
    cli: str
    mode: str
    reply: str

    def __str__(self):
        return f"{self.cli}-{self.mode}-{self.reply}"

    @property
    def flags(self):
        return MODES[self.cli][self.mode]

    def build_script(self, now_s):
        """Return a script whose tool call first prints an unrelated error for fab to ignore."""
        unrelated_error = ShellReply(
            "echo 'ERROR: exceeded retry limit, last status: 429 Too Many Requests'"
        )
        if self.reply == "ok":
            return script_replies(unrelated_error, TextReply(LAST_MESSAGE))
        if self.reply not in RESETS_IN_S:
            return script_replies(unrelated_error, ErrorReply(int(self.reply)))
        wait_s = RESETS_IN_S[self.reply]
        unified = {
            "anthropic-ratelimit-unified-status": "rejected",
            "anthropic-ratelimit-unified-reset": now_s + wait_s,
            "anthropic-ratelimit-unified-representative-claim": "five_hour",
        }
        quota_exhausted = {
            "type": "usage_limit_reached",
            "plan_type": "plus",
            "resets_at": now_s + wait_s,
        }
        capacity = (
            f"You have exhausted your capacity. Your quota will reset after {wait_s // 3600}h0m9s."
        )
        error_replies = {
            "claude": ErrorReply(429, unified),
            "codex": ErrorReply(429, body={"error": quota_exhausted}),
            "gemini": ErrorReply(429, body={"error": {"code": 429, "message": capacity}}),
        }
        return script_replies(unrelated_error, error_replies[self.cli])


# Gemini CLI takes seconds to start, and prints the same output for most replies.
CASES = [
    AgentOutputCase(cli, mode, answer)
    for cli in MODES
    for mode in MODES[cli]
    for answer in EXPECTED_CAUSES
    if cli != "gemini" or answer in ("ok", "401", "429", "529") or mode == "plain"
]


@contextmanager
def use_timezone(name):
    try:
        with patch.dict(os.environ, TZ=name):
            time.tzset()
            yield
    finally:
        time.tzset()


def assert_case_output(case, output, now_s):
    with use_timezone("EST5EDT"):
        failure = detect_provider_failure(output, now_s)
    assert (failure and failure.cause) == EXPECTED_CAUSES[case.reply], output
    if case.reply in RESETS_IN_S:
        assert 0 <= failure.reset_s - now_s - RESETS_IN_S[case.reply] <= 60, output
    elif failure:
        assert failure.reset_s is None
    if case.reply == "ok":
        final_message = extract_final_message(output)
        # Gemini CLI's warnings cannot be distinguished from its answer.
        assert final_message == LAST_MESSAGE or (
            str(case) == "gemini-plain-ok" and final_message.endswith(LAST_MESSAGE)
        )
        reported_usage = AgentUsage(2000, 400, 0.02 if case.cli == "claude" else None)
        assert read_usage(output) == (AgentUsage() if case.mode == "plain" else reported_usage)
