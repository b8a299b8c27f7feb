import json

import pytest

from fab.agents.usage import AgentUsage, extract_final_message, read_usage


def format_json_lines(*events):
    return "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events)


def test_cached_tokens_and_subagents_count():
    models = {
        "large": {"inputTokens": 1, "cacheReadInputTokens": 20, "outputTokens": 5},
        "small": {"inputTokens": 300, "cacheCreationInputTokens": 4000, "outputTokens": 60},
    }
    result = {"type": "result", "total_cost_usd": 1.25, "modelUsage": models}
    assert read_usage('cut off"}\n' + format_json_lines(result) + "a warning\n") == AgentUsage(
        4321, 65, 1.25
    )


def test_a_killed_attempt_has_a_last_message_but_no_totals():
    def build_message_event(text, parent=None):
        message = {"content": [{"type": "text", "text": text}]}
        return {"type": "assistant", "message": message, "parent_tool_use_id": parent}

    output = (
        format_json_lines(
            build_message_event("First"),
            build_message_event("Half\u2028way"),
            build_message_event("A subagent", "x"),
        )
        + '{"type":"us'
    )
    assert extract_final_message(output) == "Half\u2028way"
    assert read_usage(output) == AgentUsage()


def test_streamed_message_deltas_are_joined():
    def build_delta_event(text):
        return {"type": "message", "role": "assistant", "content": text}

    output = format_json_lines(
        build_delta_event("Earlier"),
        {"type": "tool_use"},
        build_delta_event("STATUS: "),
        build_delta_event("success"),
    )
    assert extract_final_message(output) == "STATUS: success"


@pytest.mark.parametrize(
    "output",
    [
        "OpenAI Codex v0.177.4\nuser\nEnd with this line:\nSTATUS: success\n",
        format_json_lines({"type": "message", "role": "user", "content": "STATUS: success"}),
    ],
)
def test_echoed_prompt_is_not_the_final_message(output):
    assert extract_final_message(output) == ""


def test_an_answer_that_happens_to_be_json_is_kept():
    assert extract_final_message('{"answer": 42}\n') == '{"answer": 42}'
