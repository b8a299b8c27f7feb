"""`fab web` through HTTP."""

import json
import signal

import pytest

from fab.lessons.store import Lesson, save_lesson
from fab.merge.queue_entries import QueueEntry, edit_entries, get_queue_directory
from fab.project import Project
from supervisor.system.processes import get_own_identity
from tests.support.sandbox import wait_until
from tests.support.web_server import WebServer, wait_for_update

ASK = "write_result 'status: paused' 'question: Is <b>bold</b> allowed?'"


def test_every_request_needs_the_token_and_the_own_host_and_origin(repo):
    server = WebServer(repo)
    url_path = repo.root / ".fab-run/web-url"
    assert url_path.read_text() == server.url + "\n"
    assert url_path.stat().st_mode & 0o077 == 0
    for path in ("/", "/board", "/static/page.js", "/missing", "/?token=wrong", "/?token=%C3%A9"):
        assert server.send_request(path, Cookie=None).status == 401

    response = server.send_request(f"/board?token={server.token}&page=2", Cookie=None)
    assert (response.status, response.headers["Location"]) == (303, "/board?page=2")
    assert response.headers["Set-Cookie"].startswith(server.headers["Cookie"] + "; HttpOnly")
    assert server.send_request("/", Host="other.example").status == 400
    assert server.send_request("/", Origin="http://other.example").status == 403
    for origin in (None, "null", f"http://127.0.0.1:{server.port + 1}"):
        assert server.send_request("/actions", "action=pause", Origin=origin).status == 403
    assert not repo.get_json("queue", "list")["paused"]

    tunnelled = server.send_request("/", Host="localhost:9000")
    assert "Nothing needs you" in tunnelled.text
    assert "script-src 'self';" in tunnelled.headers["Content-Security-Policy"]
    assert "No changes yet" in server.get_page("/board")
    assert server.send_request("/changes/none").status == 404
    assert "invalid" in server.submit_form({"action": "revise", "comments": "{"}, 400)
    assert "already running" in repo.run_fab("web", code=1).stderr
    assert "a worker cannot" in repo.run_fab("web", env={"FAB_ATTEMPT": "1"}, code=1).stderr

    with server.open_response("/board", Accept="text/event-stream") as stream:
        wait_for_update(stream, "No changes yet")
        repo.add_change()
        wait_for_update(stream, "Add thing")
        server.process.send_signal(signal.SIGTERM)
        stdout, stderr = server.process.communicate(timeout=30)
    assert (server.process.returncode, stdout, stderr.count("\n")) == (0, "", 1)
    assert server.token not in stderr
    assert not url_path.exists()


@pytest.mark.slow
def test_a_change_goes_from_a_question_to_landing_and_stale_forms_are_refused(repo, agent):
    notifications_path = repo.base / "notifications"
    settings = {"require_approval": True, "notify": f"cat >>{notifications_path}"}
    agent.write_config(run=settings | {"verify": ["echo '<i>verified</i>'"]})
    agent.set_script("ab12.apply.1", ASK)
    repo.add_change()
    repo.commit_all()
    server = WebServer(repo)
    repo.run_fab("run", "ab12", "--land", code=None)

    def wait_for_approval():
        wait_until(lambda: 'value="approve"' in server.get_page("/"), 60)
        return server.find_form("/changes/ab12/diff", "approve")

    wait_until(lambda: notifications_path.exists() and notifications_path.read_text())
    notification = json.loads(notifications_path.read_text().splitlines()[0])
    assert notification["url"] == f"{server.base_url}/changes/ab12"
    assert notification["text"].endswith(notification["url"])
    assert "Is &lt;b&gt;bold&lt;/b&gt; allowed?" in server.get_page("/")
    answer = server.find_form("/", "answer") | {"text": "Plain text only."}
    server.submit_form(answer)
    assert "out of date" in server.submit_form(answer, 409)
    first_approval = wait_for_approval()
    assert "Plain text only." in agent.read_prompt("ab12.apply.2")

    comments = [{"path": "src/ab12.txt", "line": 1, "code": "turn 2", "text": "Count on."}]
    revision = first_approval | {"action": "revise", "comments": json.dumps(comments)}
    server.submit_form(revision)
    server.submit_form(revision, 409)
    agent.wait_for_invocation("ab12 review", 2)
    prompt = agent.read_prompt("ab12.apply.3")
    assert all(text in prompt for text in ("src/ab12.txt:1", "> turn 2", "Count on."))
    second_approval = wait_for_approval()
    server.submit_form(first_approval, 409)
    server.submit_form(second_approval)
    wait_until(lambda: repo.get_json("top")[0]["state"] == "landed", 60)
    assert repo.read_file("src/ab12.txt") == "turn 3\n"

    wait_until(lambda: not list(repo.worktree_root.glob("2*")))
    expected_texts = {
        "overview": "Count on.",
        "diff": "turn 3",
        "intake": "<table>",
        "plan": "It works",
        "findings": "Review 2",
        "verification": "&lt;i&gt;verified&lt;/i&gt;</pre>",
        "impact": "No related files",
        "timeline": "apply 3",
        "transcript": "hydrate",
    }
    for tab, text in expected_texts.items():
        wait_until(lambda tab=tab, text=text: text in server.get_page(f"/changes/ab12/{tab}"), 5)
    assert "<th>scripted</th>" in server.get_page("/audit")
    repo.run_fab("change", "archive", "ab12")
    archived_pages = {tab: server.get_page(f"/changes/ab12/{tab}") for tab in expected_texts}
    assert "turn 3" in archived_pages["diff"]
    assert "It works" in archived_pages["plan"]
    logs = [notifications_path, *(repo.root / ".fab-run").glob("*.*")]
    assert not [path for path in logs if server.token in path.read_text()]


@pytest.mark.system
@pytest.mark.parametrize("checkout_name", ["repo", "clone"])
def test_a_sandboxed_worker_cannot_read_the_token(repo, agent, checkout_name):
    repo.link_program("bwrap")
    run_directory, output_path = repo.root / ".fab-run", repo.base / "worker-output"
    paths = f"{run_directory}/web-url {run_directory}/web.json"
    agent.set_script(
        "any.apply", f"{{ cat {paths}; env; }} >{output_path} 2>&1; make_edits; write_success"
    )
    repo.add_change()
    repo.commit_all()
    server = WebServer(repo)
    repo.run_git("clone", "-q", ".", repo.base / "clone")
    repo.run_fab("run", "ab12", "--until", "apply", cwd=repo.base / checkout_name)
    assert server.base_url in output_path.read_text()
    assert server.token not in output_path.read_text()


@pytest.mark.slow
def test_approval_lands_a_change_that_a_watching_run_has_only_finished(repo, agent):
    repo.add_change()
    repo.commit_all()
    server = WebServer(repo)
    repo.spawn("fab", "run", "--all", "--watch")
    wait_until(lambda: 'value="approve"' in server.get_page("/changes/ab12/diff"), 60)
    server.submit_form(server.find_form("/changes/ab12/diff", "approve"))
    wait_until(lambda: 'id="landed"' in server.get_page("/board"), 40)
    assert repo.read_file("src/ab12.txt") == "turn 1\n"


def test_the_board_has_the_merge_queue_the_context_size_and_unreadable_changes(repo, agent):
    usage = {"input_tokens": 1200, "output_tokens": 34}
    events = [
        {"type": "system", "subtype": "init", "session_id": "s1"},
        {"type": "assistant", "message": {"id": "m1", "content": [], "usage": usage}},
    ]
    lines = "\n".join(json.dumps(event, separators=(",", ":")) for event in events)
    agent.set_script("ab12.apply", f"echo '{lines}'; wait_barrier end")
    repo.add_change(stage="apply")
    repo.write_file("fab/changes/260101-bad1-broken-file/.status.yaml", "{")
    repo.run_fab("dispatch", "start", "ab12", "apply", "--headless", stdin="Work.")
    server = WebServer(repo)
    get_queue_directory(Project(repo.root)).mkdir()
    with edit_entries(Project(repo.root)) as entries:
        fields = {"id": "cd34", "name": "260101-cd34-next-merge", "commit": "", "base": ""}
        entries["cd34"] = QueueEntry(**fields, branch="main", owner=get_own_identity())
    wait_until(lambda: "context 1,234" in server.get_page("/board"))
    repo.run_fab("arc", "new", "csv-export", "--headline", "Reports download as CSV")
    repo.run_fab("status", "set-arc", "ab12", "csv-export")
    assert "0 of 1 change done" in server.get_page("/audit")
    save_lesson(Project(repo.root), Lesson("1a", "2b", "make", "error", "Add a rule", "ab12", ""))
    assert "Add a rule" in server.get_page("/changes/ab12/verification")
    assert "Next merge" in server.get_page("/board")
    for path in ("/", "/board", "/changes/bad1"):
        assert ".status.yaml" in server.get_page(path)


@pytest.mark.slow
def test_the_demo_waits_for_an_approval_and_takes_its_server_with_it(sandbox):
    root = sandbox.base / "demo"
    demo = WebServer(sandbox, "--dir", root, command=("demo", "--web"))
    wait_until(lambda: 'value="approve"' in demo.get_page("/"), 120)
    demo.submit_form(demo.find_form("/", "approve"))
    wait_until((root / "textkit/slug.py").exists, 60)
    demo.process.terminate()
    demo.process.communicate(timeout=30)
    assert not (root / ".fab-run/web-url").exists()
