"""Each job of `fab web`, in one session of headless Chromium, against a live run."""

import pytest
from playwright.sync_api import expect

from fab.guard.approvals import submit_request
from fab.project import Project
from tests.support.browser_session import open_browser
from tests.support.sandbox import wait_until
from tests.support.web_server import WebServer

pytestmark = pytest.mark.system

CODE = '''\
"""Export rows as <b>CSV</b>."""


def format_row(cells: list[str], separator=","):
    # A cell is never quoted.
    return separator.join(cells)
'''
HUMAN_ITEMS = r"\n### Human\n\n- [ ] A-002 The logo is sharp\n- [ ] A-003 The text is legible\n"


@pytest.fixture
def page(repo):
    with open_browser(repo) as browser:
        page, errors = browser.new_page(viewport={"width": 1100, "height": 760}), []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda log: "Content Security" in log.text and errors.append(log.text))
        page.set_default_timeout(40_000)
        expect.set_options(timeout=40_000)
        yield page
        assert not errors


@pytest.mark.timeout(400)
def test_a_user_does_every_job_in_the_browser(repo, agent, page, tmp_path):
    def save_screenshots(name):
        for width, scheme in ((390, "dark"), (1100, "light")):
            page.set_viewport_size({"width": width, "height": 760})
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.screenshot(path=tmp_path / f"{name}-{scheme}.png")

    def press_button(scope, name):
        scope.get_by_role("button", name=name).click()

    agent.write_config(run={"protected_paths": ["src/export.py"]})
    code_path = repo.write_file(repo.base / "export.py", CODE)
    agent.set_script("csv1.apply", f"make_edits; cp {code_path} src/export.py; write_success")
    agent.set_script("ask1.apply.1", "write_result 'status: paused' 'question: Keep <b>--old</b>?'")
    agent.set_script(
        "hum1.apply", f"make_edits; printf '{HUMAN_ITEMS}' >>$dir/plan.md; write_success"
    )
    agent.set_script(
        "run1.apply", "echo started; wait_barrier output; echo continued; wait_barrier end"
    )
    slugs = {"csv1": "export-csv", "ask1": "rename-flag", "hum1": "new-logo", "run1": "cache-pages"}
    for change_id, slug in slugs.items():
        repo.add_change(change_id, slug)
    repo.commit_all()
    server = WebServer(repo)
    page.goto(server.url)
    assert page.url == f"{server.base_url}/"
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    repo.spawn("fab", "run", *slugs, "--land", "--watch")

    # The Inbox fills without a reload, and an update keeps the typed text.
    question = page.locator("article.question")
    expect(question).to_contain_text("Keep <b>--old</b>?")
    question.get_by_role("textbox").fill("Yes, as an alias.")
    command, reason = "git push --force origin main", "It overwrites the remote's history"
    submit_request(Project(repo.root), command, reason, str(repo.root))
    expect(page.locator("article")).to_have_count(4)
    save_screenshots("inbox")
    question.get_by_role("textbox").press("Control+Enter")
    agent.wait_for_invocation("ask1 apply", 2)
    assert "Yes, as an alias." in agent.read_prompt("ask1.apply.2")
    press_button(page, "Allow once")
    expect(page.locator("article.guard")).to_have_count(0)
    assert repo.get_json("guard", "status")["requests"][0]["decision"] == "approved"
    page.get_by_label("The text is legible").check()
    press_button(page, "Confirm")
    expect(page.get_by_role("checkbox")).to_have_count(1)
    page.get_by_label("The logo is sharp").check()
    press_button(page, "Confirm")
    agent.wait_for_invocation("hum1 hydrate")

    page.goto(f"{server.base_url}/changes/run1/transcript")
    expect(page.locator("#transcript")).to_contain_text("started")
    agent.release_barrier("output")
    expect(page.locator("#transcript")).to_contain_text("continued")

    page.keyboard.press("b")
    press_button(page, "Pause the queue")
    expect(page.locator("#paused")).to_be_visible()
    for sentence in ("Add a changelog", "Write a manual"):
        page.get_by_label("New change").fill(sentence)
        press_button(page, "Add")
        expect(page.locator("#up-next")).to_contain_text(sentence.split()[-1])
    last_row = page.locator("#up-next li").last
    last_title = last_row.get_by_role("link").inner_text()
    press_button(last_row, "first")
    expect(page.locator("#up-next li").first).to_contain_text(last_title)
    save_screenshots("board")
    press_button(page, "Resume the queue")
    running_row = page.locator("li", has_text="Cache pages")
    press_button(running_row, "Cancel")
    press_button(running_row, "Retry")
    agent.wait_for_invocation("run1 apply", 2)

    # Two comments, one of them by keyboard, survive a reload and become one revision.
    page.goto(f"{server.base_url}/changes/csv1/diff")
    expect(page.locator(".line .k").first).to_have_text("def")
    page.locator(".line", has_text="separator.join").get_by_role("button").click()
    page.keyboard.type("Quote a cell that has the separator.")
    for key in ("Escape", "k", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("Delete this comment.")
    page.reload()
    expect(page.locator(".comment")).to_have_count(2)
    save_screenshots("diff")
    press_button(page, "Request changes (2)")
    agent.wait_for_invocation("csv1 apply", 2)
    prompt = agent.read_prompt("csv1.apply.2")
    assert all(text in prompt for text in ("export.py:5", "export.py:6", "Quote a cell"))
    expect(page.locator("#outdated")).to_be_visible()
    press_button(page, "Approve and land")
    expect(page.locator("#toast")).to_contain_text("out of date")
    wait_until(lambda: 'value="approve"' in server.get_page("/"), 60)
    page.reload()
    press_button(page, "Approve and land")
    expect(page.locator("#facts")).to_contain_text("landed")
    assert repo.read_file("src/export.py") == CODE

    page.keyboard.press("8")
    expect(page.locator("#spans")).to_contain_text("review 2")
    save_screenshots("timeline")
    page.keyboard.press("t")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    server.process.terminate()
    expect(page.locator("#connection")).to_be_visible()
