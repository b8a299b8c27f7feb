"""The fuzzed readers of JSON: the files that fab stores, the agents' events and `fab serve`."""

import contextlib
import io
import json
import os
from pathlib import Path
from unittest import mock

from bench.fuzz_registry import register_reader
from fab.agents import stream_format
from fab.agents.adapters import claude
from fab.agents.stream import StreamReader
from fab.change import archive_ledger, status_index
from fab.change.resolve import list_changes
from fab.lessons import store as lessons
from fab.merge import queue_entries
from fab.project import Project
from fab.run_state import approvals, messages, queue_settings, requests, run_registry, store
from fab.run_state.model import RunState
from fab.serve import protocol
from fab.view.indexed_status import read_indexed_status
from supervisor import timestamps
from supervisor.rate_limits import RateLimitStore

OWNER = {"pid": 1, "start": 2, "boot_id": "b"}
ENTRY = {"id": "ab12", "name": "n", "branch": "main", "commit": "c", "base": "b", "owner": OWNER}
TOKENS = {"input_tokens": 3, "output_tokens": 4}
CLAUDE_EVENTS = [
    {"type": "system", "subtype": "init", "session_id": "s"},
    {"type": "assistant"}
    | {"message": {"id": "m", "usage": TOKENS, "content": [{"type": "text", "text": "Hi"}]}},
    {"type": "assistant"}
    | {"message": {"content": [{"type": "tool_use", "name": "Bash", "input": {"command": "ls"}}]}},
    {"type": "user", "message": {"content": [{"type": "tool_result", "content": [{"text": "a"}]}]}},
    {"type": "result", "total_cost_usd": 0.5, "num_turns": 1, "duration_ms": 5, "result": "Done"}
    | {"modelUsage": {"m": {"inputTokens": 1, "outputTokens": 2, "costUSD": 0.5}}},
]
CODEX_EVENTS = [
    {"type": "thread.started", "thread_id": "s"},
    {"type": "item.started", "item": {"type": "command_execution", "command": "ls"}},
    {"type": "item.completed", "item": {"changes": [{"path": "a.py"}]}},
    {"type": "turn.completed", "usage": TOKENS},
]
GEMINI_EVENTS = [
    {"type": "init", "session_id": "s"},
    {"type": "message", "role": "assistant", "content": "Hi"},
    {"type": "tool_use", "tool_name": "read", "parameters": {"path": "a.py"}},
    {"type": "result", "stats": TOKENS, "error": {"message": "429"}},
]


def _format_lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def _store_file(relative_path, source):
    """Write `source` to the project, with U+00B2 as a byte that is not UTF-8."""
    (path := Path.cwd() / relative_path).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source.encode().replace("²".encode(), b"\xb2"))
    return Project(Path.cwd())


@register_reader(_format_lines({"paused": True, "priorities": {"ab12": 3}}))
def read_queue_settings(source):
    queue_settings.read_queue_settings(_store_file(".fab-run/requests/queue.json", source))


@register_reader(
    _format_lines(
        {"entries": [ENTRY | {"position": 5, "verdict": {"kind": "conflict", "conflicts": ["a"]}}]}
    )
)
def read_merge_queue(source):
    queue_entries.read_entries(_store_file(".fab-run/merge-queue/entries.json", source))


@register_reader(_format_lines({"owner": OWNER, "job_count": 1, "workers": [["claude", "local"]]}))
def read_run_registry(source):
    run_registry.list_live_runs(_store_file(".fab-run/runs/1-a.json", source))


@register_reader(
    _format_lines({"claude": {"since_s": 1.5, "until_s": 9, "strikes": 1, "evidence": "429"}})
)
def read_rate_limits(source):
    limits = RateLimitStore(_store_file(".fab-run/holds/holds.json", source).run_dir / "holds")
    for limit in limits.read_rate_limits().values():
        limit.get_wait_time("ab12", 5.0)
        timestamps.format_timestamp(limit.until_s)


@register_reader(
    _format_lines(
        {"format": 2, "name": "n", "driver": OWNER, "cycles": 1, "run_cost": {"a": 0.5}}
        | {"stop": {"why": "error", "reason": "it failed"}}
    )
)
def read_run_state(source):
    return store.read_run_state(_store_file(".fab-run/changes/a.json", source), "a").has_live_owner


@register_reader("Use the `csv` module,\nnot a regular expression.\n")
def read_messages(source):
    messages.read_messages(_store_file(".fab-run/messages/ab12/1.md", source), "ab12")
    for request in requests.list_requests(_store_file(".fab-run/requests/1-ab12.revise", source)):
        request.read_text()


@register_reader(_format_lines({"base": "b", "commit": "c", "reason": "read", "at": "2026"}))
def read_approval(source):
    project = _store_file(".fab-run/approvals/n.json", source)
    approvals.read_approval(project, RunState.model_construct(name="n"))


@register_reader(_format_lines(dict.fromkeys(lessons.Lesson._fields, "a")))
def read_lessons(source):
    for lesson in lessons.list_lessons(_store_file(".fab-run/lessons/a-a.json", source)):
        "".join(lesson).encode()


@register_reader(
    _format_lines(
        {"id": "cd34", "name": "260101-cd34-a", "title": "A", "prs": ["u"], "path": "fab/a"},
        {"id": "ef56", "name": "260101-ef56-b", "summary": "B", "prs": None},
    )
)
def read_archive_ledger(source):
    records = archive_ledger.read_ledger(project := _store_file(archive_ledger.LEDGER_FILE, source))
    assert all(isinstance(url, str) for record in records for url in record.prs)
    archive_ledger.update_ledger(project, removed_names=["absent"])
    assert archive_ledger.read_ledger(project) == records


@register_reader(*(_format_lines(*each) for each in (CLAUDE_EVENTS, CODEX_EVENTS, GEMINI_EVENTS)))
def read_event_stream(source):
    Path("apply.log").write_text(source)
    reader = StreamReader(Path("apply.log")).read_new_events()
    stream_format.format_log(source)
    stream_format.format_progress(reader)
    claude.compute_token_price(reader.final_event or {})
    claude.read_invocation_usage(reader.final_event or {})


@register_reader(
    _format_lines(
        {"id": 1, "args": ["status", "ab12"], "dir": "/", "stdin_b64": "YQ==", "timeout_ms": 5},
        {"id": 2, "args": [], "env_unset": ["A"]},
    )
)
def read_serve_requests(source):
    for line in protocol.read_lines(io.BytesIO(source.encode())):
        with contextlib.suppress(protocol.InvalidRequestError):
            protocol.format_response(protocol.parse_request(line).id, protocol.CommandResult(0))


@register_reader(_format_lines({"progress": {"apply": "done"}, "plan": [True, 1, 1, 1], "prs": []}))
def read_status_index(source):
    """Replace the stored value of the change with `source`. The status must not depend on it."""
    [change] = list_changes(project := Project(Path.cwd()))
    path, cache_directory = str(change.status_path), Path("cache").absolute()
    with (
        mock.patch.dict(os.environ, XDG_CACHE_HOME=str(cache_directory)),
        mock.patch.multiple(status_index, MIN_ENTRY_COUNT=1, read_fingerprint=lambda _: "f"),
    ):
        index = status_index.StatusIndex(project, "status")
        expected = read_indexed_status(index, change, path)
        index.save_entries()
        [index_path] = cache_directory.glob("fab/*.json")
        try:
            head, separator, _ = index_path.read_text().partition(f'{path}": ')
            index_path.write_text(f"{head}{separator}{source}}}}}")
            index = status_index.StatusIndex(project, "status")
            assert read_indexed_status(index, change, path) == expected
        finally:
            index_path.unlink()
