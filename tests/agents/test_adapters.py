"""The commands that adapters build, and what they read from recorded event streams."""

import json

import pytest

from fab.agents.adapters.registry import build_stream_command, has_cost_reporting
from fab.agents.stream import StreamReader
from fab.agents.stream_format import LogFormatter, format_log, format_progress
from tests.support.real_agents_cases import LAST_MESSAGE, RECORDED_OUTPUT_PATH

RECORDED = json.loads(RECORDED_OUTPUT_PATH.read_text())


@pytest.mark.parametrize(
    ("command", "added_arguments", "has_cost"),
    [
        ("claude -p --model 'a; b'", " --output-format stream-json --verbose --resume ID", True),
        ("A=1 /bin/claude -p --output-format=stream-json", " --resume ID", True),
        ("codex exec -m x", " --json resume ID -", False),
        ("gemini --yolo", " --skip-trust -o stream-json --resume ID", False),
        ("claude -p | tee log", "", False),
        ("claude -p 2>errors", "", False),
        ("claude -p --continue", "", False),
        ("claude -p --output-format text", "", False),
        ("sh -c 'claude -p --output-format=json'", "", True),
        ("codex exec --ephemeral", "", False),
        ("other-agent -p", "", False),
    ],
)
def test_only_a_plain_cli_command_is_extended(command, added_arguments, has_cost):
    assert build_stream_command(command, "ID") == command + added_arguments
    assert has_cost_reporting(command) is has_cost


@pytest.mark.parametrize("cli", ["claude", "codex", "gemini"])
def test_events_are_formatted_whatever_the_block_size(cli):
    output = RECORDED[f"{cli}-stream-ok"]["output"]
    text = format_log(output)
    assert '{"' not in text
    assert "echo 'ERROR: exceeded" in text
    assert f"{LAST_MESSAGE}\nusage: 2,000 tokens in, 400 out" in text
    formatter, data = LogFormatter(), output.encode()
    blocks = [formatter.format_block(data[index : index + 7]) for index in range(0, len(data), 7)]
    assert b"".join(blocks).decode() == text
    assert "\nerror: " in format_log(RECORDED[f"{cli}-stream-529"]["output"])


def test_reader_waits_for_a_complete_line(tmp_path):
    output, path = RECORDED["claude-stream-ok"]["output"], tmp_path / "log"
    reader, line_length = StreamReader(path), output.index("\n")
    path.write_text(output[:line_length])
    assert format_progress(reader.read_new_events()) == ""
    path.write_text(output[: line_length + 1])
    progress = format_progress(reader.read_new_events())
    assert progress.startswith("1,000 tokens in, 200 out · context 1,200 · Bash: echo")
    path.write_text(output)
    assert format_progress(reader.read_new_events()) == "2,000 tokens in, 400 out · context 1,200"
