import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from fab.events import notification_sender, notification_webhook, notifications
from fab.events.log import EventLog
from fab.events.notifications import Outbox
from fab.execution.failing_base import create_base_stop
from fab.project import Project
from fab.run_state.model import Stop, StopCode
from fab.run_state.store import RunStateStore
from fab.run_state.transitions import ChangeStopped
from fab.view.event_reader import EventReader
from supervisor.rate_limits import RateLimitStore
from tests.support.sandbox import wait_until

CHANGE_FIELDS = {"change": "ab12", "name": "260101-ab12-x"}
NOTIFICATION = {"event": "needs-person", "title": "fab: needs person", "text": "<a> needs you"}


def read_received(sandbox):
    path = sandbox.base / "received"
    return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []


@pytest.fixture
def project(current_repo, monkeypatch):
    """A project whose notifications stay in the outbox, because no sender is started."""
    monkeypatch.setattr(notifications, "spawn_module", lambda *args, **options: None)
    current_repo.write_config(run={"notify": f"cat >>{current_repo.base}/received"})
    RunStateStore(Project(current_repo.root), "ab12", "260101-ab12-x").release_claim()
    return Project(current_repo.root)


def deliver_pending(project):
    if (outbox := Outbox(project)).due_dir.exists():
        notification_sender.send_pending(outbox, outbox.try_lock())


@pytest.fixture
def webhook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.requests.append((self.headers, body.decode()))
            server.paths.append(self.path)
            default = (500 if "broken" in self.path else 200, {})
            status, headers = server.responses.pop(0) if server.responses else default
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.responses, server.paths, server.delays_s = [], [], []
        monkeypatch.setattr(notification_webhook, "sleep", server.delays_s.append)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_stop_is_notified_once_across_a_kill_without_blocking_the_run(repo, agent):
    slow_command = f"until [ -e {repo.base}/go ]; do sleep 0.02; done; cat >>{repo.base}/received"
    agent.write_config(run={"notify": slow_command})
    repo.add_change(slug="secret-slug")
    agent.set_script(
        "ab12.apply", "echo secret log; write_result 'status: paused' 'question: secret?'"
    )
    repo.add_change("cd34")
    agent.set_script("cd34.apply", "wait_barrier it; make_edits; write_success")
    first = repo.spawn("fab", "run", "--all", "--until", "apply", "--json")
    next(line for line in first.stdout if "change-stopped" in line)
    first.kill()
    first.wait()
    agent.release_barrier("it")
    repo.run_fab("run", "--all", "--until", "apply", code=1)
    assert not read_received(repo)
    (repo.base / "go").touch()
    wait_until(lambda: len(read_received(repo)) >= 2)
    delivered = read_received(repo)
    assert [notification["event"] for notification in delivered] == ["needs-person", "run-finished"]
    assert delivered[0]["text"] == "ab12 needs a person at apply: its worker has a question"
    assert "secret" not in json.dumps(delivered)


def test_dispatch_run_notifies_a_webhook(repo, agent, webhook):
    agent.write_config(run={"notify": webhook.url})
    repo.add_change(stage="apply")
    agent.set_script("ab12.apply", "exit 3")
    repo.run_fab("dispatch", "run", "ab12", "apply", "--headless", code=1)
    assert json.loads(wait_until(lambda: webhook.requests)[0][1])["why"] == "worker"


def test_undelivered_notification_is_sent_by_the_next_run(current_repo, project):
    for _ in range(2):
        EventLog(project).emit_event(
            "change-stopped", "low", **CHANGE_FIELDS, why=StopCode.GATE, reason="low"
        )
    deliver_pending(project)
    EventLog(project).emit_event(
        "change-stopped", "low", **CHANGE_FIELDS, why=StopCode.GATE, reason="low"
    )
    deliver_pending(project)
    assert [notification["why"] for notification in read_received(current_repo)] == ["gate"]


def test_same_failure_of_a_new_attempt_is_notified_again(current_repo, project):
    for token in ("one", "one", "two"):
        store = RunStateStore(project, "ab12", "260101-ab12-x")
        store.commit_transition(
            ChangeStopped(Stop(code=StopCode.WORKER, reason="died", at="then"), token)
        )
        store.release_claim()
        EventLog(project).emit_event(
            "change-stopped", "died", **CHANGE_FIELDS, why=StopCode.WORKER, reason="died"
        )
    deliver_pending(project)
    assert len(read_received(current_repo)) == 2


def test_inherited_wait_is_not_notified_again_but_a_second_wait_is(current_repo, project):
    def emit_wait(event_log, needs_person=True):
        time.sleep(0.002)
        event_log.emit_event(
            "waiting", "a dialog", **CHANGE_FIELDS, needs_person=needs_person, screen="secret"
        )
        deliver_pending(project)
        return len(read_received(current_repo))

    first, second = EventLog(project), EventLog(project)
    assert [emit_wait(first, False), emit_wait(first), emit_wait(second), emit_wait(second)] == [
        0,
        1,
        1,
        2,
    ]


def test_failing_base_is_notified_once_for_each_commit(current_repo, project):
    for change_id, commit in [("ab12", "a1"), ("cd34", "a1"), ("ab12", "b2")]:
        reason = create_base_stop(commit, SimpleNamespace(output=change_id)).reason
        fields = {"change": change_id, "name": "x", "why": "base", "reason": reason}
        EventLog(project).emit_event("change-stopped", f"stopped: {reason}", **fields)
    deliver_pending(project)
    assert [each["change"] for each in read_received(current_repo)] == ["ab12", "ab12"]


def test_rate_limit_is_notified_once_despite_failed_probes(current_repo, project):
    rate_limits = RateLimitStore(project.run_dir / "holds")
    rate_limits.dir.mkdir()
    for time_s in (1, 100):
        rate_limits.record_rate_limit("claude", time_s, time_s, None, "secret")
        EventLog(project).emit_event(
            "provider-held", "held", **CHANGE_FIELDS, provider="claude", until=str(time_s)
        )
    deliver_pending(project)
    assert [notification["text"] for notification in read_received(current_repo)] == [
        "claude has hit a limit, and is held until 1"
    ]


@pytest.mark.parametrize(("setting", "call_count"), [(None, 1), ("off", 0)])
def test_rk_is_notified_if_on_path(current_repo, project, setting, call_count):
    current_repo.write_config(run={"notify": setting})
    EventLog(project).emit_event("run-finished", "", reached=["ab12"], stopped=[])
    assert not Outbox(project).due_dir.exists()
    log = current_repo.write_file("rk.log", "")
    current_repo.write_script("rk", f"printf '%s|' \"$@\" >>{log}")
    EventLog(project).emit_event("run-finished", "", reached=["ab12"], stopped=[])
    deliver_pending(project)
    assert log.read_text() == "notify|1 finished, 0 stopped|--title|fab: run finished|" * call_count


def test_webhook_requests_match_slack_and_ntfy(current_repo, webhook):
    assert [
        notification_sender.send_notification(NOTIFICATION, kind + webhook.url)
        for kind in ("", "ntfy+")
    ] == [
        None,
        None,
    ]
    (slack, text), (ntfy, body) = webhook.requests
    assert slack["Content-Type"] == "application/json"
    assert json.loads(text)["text"] == "fab: needs person: &lt;a&gt; needs you"
    assert (ntfy["Title"], ntfy["Priority"], body) == (
        NOTIFICATION["title"],
        "high",
        NOTIFICATION["text"],
    )
    assert (
        notification_webhook.build_request(NOTIFICATION, "https://ntfy.example/topic").data
        == b"<a> needs you"
    )


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_redirect_keeps_the_body_and_sends_credentials_to_their_origin_only(webhook, status):
    other_origin = webhook.url.replace("127.0.0.1", "localhost")
    webhook.responses += [(status, {"Location": url}) for url in ("/b", f"{other_origin}/c")]
    url = webhook.url.replace("//", "//me:p%40ss@") + "/é a%20"
    assert notification_sender.send_notification(NOTIFICATION, url) is None
    assert webhook.paths == ["/%C3%A9%20a%20", "/b", "/c"]
    credentials = [headers["Authorization"] for headers, _ in webhook.requests]
    assert credentials == ["Basic bWU6cEBzcw==", "Basic bWU6cEBzcw==", None]
    assert all("needs you" in body for _, body in webhook.requests)


@pytest.mark.parametrize(
    ("responses", "delays_s", "failure"),
    [
        ([(429, {"Retry-After": "7"}), (503, {})], [7, 2], None),
        ([(503, {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"})], [0], None),
        ([(429, {"Retry-After": "soon"}), (429, {"Retry-After": "99999"})], [1, 900], None),
        ([(303, {"Location": "/receipt"})], [], None),
        ([(502, {})] * 5, [1, 2, 4, 8], "HTTP 502"),
        ([(404, {})], [], "HTTP 404"),
        ([(301, {"Location": "ftp://127.0.0.1:1/"})], [], "HTTP 301 to an insecure URL"),
        ([(301, {"Location": "/loop"})] * 10, [], "too many redirects"),
    ],
)
def test_only_transient_webhook_failures_are_retried(webhook, responses, delays_s, failure):
    webhook.responses += responses
    assert notification_sender.send_notification(NOTIFICATION, webhook.url) == failure
    assert (webhook.delays_s, webhook.responses) == (delays_s, [])


def test_delivery_failure_warns_without_revealing_the_receiver(
    current_repo, project, webhook, monkeypatch
):
    for receiver in (
        f"{webhook.url}/broken/secret",
        "http://[secret",
        "exit 4 # secret",
        "sleep 99",
    ):
        monkeypatch.setattr(notification_sender, "TIMEOUT_S", 0.1 if "sleep" in receiver else 30)
        current_repo.write_config(run={"notify": receiver})
        EventLog(project).emit_event("run-finished", "", reached=[receiver], stopped=[])
        deliver_pending(project)
    warnings = [e["message"] for e in EventReader(project).read_events() if e["event"] == "warning"]
    for cause, warning in zip(("500", "malformed", "with 4", "timed out"), warnings, strict=True):
        assert cause in warning
        assert "secret" not in warning
