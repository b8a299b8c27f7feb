"""`fab serve --stdio`, through a real process."""

import json
import os
from base64 import b64encode

import pytest

from fab.change.status_index import read_fingerprint
from fab.cli.serve import QUERY_COMMANDS
from fab.serve.protocol import MAX_LINE_BYTES
from tests.support.sandbox import is_process_alive, wait_until
from tests.support.stdio_clients import ServeClient

INVALID_LINES = [
    *("nope", "[1]", '{"id":"a"}', '{"id":-1}', '{"id":1.5}', '{"id":true}', "[" * 100_000),
    *('{"id":1,"args":"x"}', '{"id":1,"args":[1]}', '{"id":1,"stdin_b64":"!!"}'),
    "x" * (MAX_LINE_BYTES + 1),
]


def write_session_provider(repo, shell):
    """Make `fab agent` replace its process with the script `shell`."""
    repo.write_script("session", shell)
    providers = {"custom": {"interactive_command": "session"}}
    repo.write_config(agent={"session": "custom"}, providers=providers)


def test_invalid_requests_are_answered_and_the_server_continues(repo):
    lines = [*INVALID_LINES, " ", '{"id":7,"args":["status","all-stages"],"dir":null}']
    output = repo.get_output("serve", "--stdio", stdin="\r\n".join(lines))
    greeting, *failures, success = map(json.loads, output.splitlines())
    assert (greeting["protocol"], greeting["tool"]) == (1, "fab")
    assert [(each["id"], each["exit_code"]) for each in failures] == [(0, 2)] * len(INVALID_LINES)
    assert (list(success), success["id"]) == (["id", "exit_code", "stdout_b64"], 7)
    assert "--stdio" in repo.run_fab("serve", code=2).stderr


def test_queries_equal_the_command_line_and_see_every_edit(repo, run_fab):
    repo.add_change()
    client = ServeClient(repo)
    for path in sorted(QUERY_COMMANDS - {("status", "all-stages"), ("change", "list")}):
        for change, exit_code in (("ab12", 0), ("zz99", 1)):
            run_fab(*path, change, code=exit_code)
            assert client.run(*path, change) == (exit_code, run_fab.stdout, run_fab.stderr)
    assert client.run("change", "list").stdout == run_fab("change", "list") + "\n"
    assert client.run("status", "plan").exit_code == 2
    assert client.run("status", "finish", "ab12", "intake").exit_code == 0
    assert client.run("status", "current-stage", "ab12").stdout == "apply\n"


def test_queries_see_created_and_renamed_changes_after_a_cached_listing(repo):
    directory = repo.add_change()
    client = ServeClient(repo)

    def resolve_name():
        wait_until(lambda: read_fingerprint(str(directory.parent)))
        return client.run("resolve", "ab12", "--folder")

    assert resolve_name().stdout == "260101-ab12-add-thing\n"
    directory.rename(directory.with_name("260101-ab12-renamed"))
    assert resolve_name().stdout == "260101-ab12-renamed\n"
    repo.add_change(slug="duplicate")
    assert "Multiple changes" in resolve_name().stderr


def test_no_directory_variable_or_cache_outlives_its_request(repo):
    repo.add_change()
    repo.write_file(repo.base / "other/fab/changes/260101-cd34-other-one/.status.yaml", "")
    repo.write_config(no_such_setting=1)
    client = ServeClient(repo, env={"FAB_RUN_JOBS": "7"})
    assert client.run("resolve", dir="../other").stdout == "cd34\n"
    assert client.run("resolve").stdout == "ab12\n"
    assert client.run("resolve", dir="missing").exit_code == 1
    assert client.run("serve", "--stdio").exit_code == 2
    first = client.run("config", "show")
    assert "jobs: 7" in first.stdout
    assert "no_such_setting" in first.stderr
    assert "jobs: 7" not in client.run("config", "show", env_unset=["FAB_RUN_JOBS"]).stdout
    assert client.run("config", "show") == first


def test_command_that_execs_or_reads_stdin_leaves_the_protocol_intact(repo):
    write_session_provider(repo, "cat; echo failed >&2; sleep 60 & exit 3")
    client, text = ServeClient(repo), "é" * 200_000
    assert client.run("agent", stdin_b64=b64encode(text.encode()).decode()) == (3, text, "failed\n")
    assert client.run("agent") == (3, "", "failed\n")
    client.process.stdin.close()
    assert client.process.wait() == 0


def test_timeout_and_termination_of_the_server_end_the_command(repo):
    write_session_provider(repo, "echo $$ >pid.tmp; mv pid.tmp pid; exec sleep 60")
    client = ServeClient(repo)
    result = client.run("events", "--follow", timeout_ms=200)
    assert (result.exit_code, result.stderr) == (1, "ERROR: terminated after timeout_ms=200\n")
    client.write_message({"id": 2, "args": ["agent"]})
    wait_until((repo.root / "pid").exists)
    client.process.terminate()
    client.process.wait()
    wait_until(lambda: not is_process_alive(int(repo.read_file("pid"))))


@pytest.mark.peer
def test_responses_equal_fab_kits(repo):
    repo.add_change()
    requests = [{"args": [*path, "ab12"]} for path in QUERY_COMMANDS if "base" not in path[-1]]
    requests += [{"args": ["resolve", "zz99"]}, {"args": ["serve"]}, {"dir": "/nonexistent"}]
    lines = [*INVALID_LINES, "", *(json.dumps({"id": 5} | fields) for fields in requests)]

    def get_responses(executable):
        output = repo.run(executable, "serve", "--stdio", stdin="\n".join(lines)).stdout
        responses = map(json.loads, output.splitlines()[1:])
        return [each | {"stderr_b64": "stderr_b64" in each} for each in responses]

    peer = os.environ["FAB_PEER"]
    if repo.run(peer, "serve", "--help", code=None).returncode:
        assert "2.20" in repo.run(peer, "--version").stdout
    else:
        assert get_responses("fab") == get_responses(peer)
