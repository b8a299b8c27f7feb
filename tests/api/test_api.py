import asyncio
import inspect
import re
import sys
from pathlib import Path

import pytest

import fab
from tests.support.sandbox import is_process_alive
from tests.support.scripted_agent import ScriptedAgent

API_DOC = (Path(__file__).parents[2] / "docs/api.md").read_text()


@pytest.fixture
def agent(current_repo, monkeypatch):
    agent = ScriptedAgent(current_repo)
    monkeypatch.setenv("FAB_RUN_SANDBOX_PATHS", current_repo.env["FAB_RUN_SANDBOX_PATHS"])
    return agent


@pytest.fixture
async def project(current_repo, agent, monkeypatch):
    """A project opened from another directory, so that nothing can depend on the cwd."""
    monkeypatch.chdir(current_repo.home)
    async with fab.open_project(current_repo.root / "fab") as opened:
        yield opened


def test_importing_fab_loads_nothing_else(sandbox):
    script = "import sys; before = {*sys.modules}; import fab; print(*{*sys.modules} - before)"
    assert sandbox.run(sys.executable, "-c", script).stdout == "fab\n"


def test_the_documented_example_runs(repo, agent):
    repo.add_change(stage="apply")
    repo.add_change("cd34")
    output = repo.run(
        sys.executable, "-c", re.search("```python\n(.*?)```", API_DOC, re.S)[1]
    ).stdout
    assert output.startswith("done stage: apply")
    assert output.endswith("cd34 True \n")
    assert (
        agent.read_prompt("ab12.apply.1")
        == repo.run_fab("dispatch", "prompt", "ab12", "apply").stdout
    )


def test_api_doc_lists_every_name_and_parameter():
    assert all(getattr(fab, name) and name in API_DOC for name in fab.__all__)
    for name, method in inspect.getmembers(fab.Repository, inspect.isfunction):
        if not name.startswith("_"):
            documented = re.search(rf"\| `{name}\((.*)\)` \|", API_DOC)[1]
            expected = [*inspect.signature(method).parameters][1:]
            assert re.findall(r"(?:^|, )(\w+)", documented) == expected


async def test_worker_outlives_wait_timeout_and_is_visible_to_cli(current_repo, agent, project):
    current_repo.add_change(stage="apply")
    agent.set_script("ab12.apply", "wait_barrier never")
    assert (await project.start("ab12", "apply", "Do it.")).state == "running"
    pid = agent.wait_for_invocation("ab12 apply")
    assert (await project.wait("ab12", "apply", timeout_s=0.01)).state == "running"
    assert current_repo.get_output("dispatch", "status", "ab12", "apply") == "running"
    assert agent.read_prompt("ab12.apply.1") == "Do it."
    with pytest.raises(fab.FabError, match="already running"):
        await project.start("ab12", "apply")
    waits = asyncio.gather(*(project.wait("ab12", "apply") for _ in range(20)))
    assert await project.kill("ab12", "apply")
    assert {worker.state for worker in await waits} == {"orphaned"}
    assert not is_process_alive(pid)


async def test_run_streams_events_and_resumes_after_answer(current_repo, agent, project):
    current_repo.add_change()
    agent.set_script("ab12.apply.1", "write_result 'status: paused' 'question: Which?'")
    event_stream, received_events = project.events(follow=True), []
    first_event = asyncio.ensure_future(anext(event_stream))
    (outcome,) = await project.run(on_event=received_events.append)
    assert (outcome.reached, outcome.why) == (False, "question")
    assert [
        await first_event,
        *[await anext(event_stream) for _ in received_events[1:]],
    ] == received_events
    await event_stream.aclose()
    assert [row["state"] for row in await project.top()] == ["question"]

    await project.answer("ab12", "That one.")
    assert await project.run("ab12") == [fab.Outcome("ab12", True, branch="260101-ab12-add-thing")]
    assert (await project.status("ab12")).progress["hydrate"] == "done"
    assert [event async for event in project.events("1h")][
        : len(received_events)
    ] == received_events


async def test_renamed_change_is_resolved_again(current_repo, project):
    change_directory = current_repo.add_change()
    assert (await project.status("ab12")).progress["intake"] == "active"
    change_directory.rename(change_directory.with_name("260101-ab12-other"))
    assert (await project.status("ab12")).progress["intake"] == "active"
    assert await project.changes() == ["ab12"]


async def test_invalid_calls_raise_cli_error_messages(current_repo, project):
    current_repo.add_change()
    for call, message in (
        (project.status("nope"), "No change matches"),
        (project.start("ab12", "../x"), "unknown stage"),
        (project.start("ab12", "apply", timeout_s=-1), "whole seconds"),
        (project.wait("ab12", "apply"), "no dispatch"),
        (project.look("ab12", "apply"), "no dispatch"),
        (project.kill("ab12", "apply"), "no dispatch"),
        (project.run(jobs=0), "at least 1"),
        (project.run(land=True, in_place=True), "needs worktrees"),
        (fab.open_project(current_repo.home).__aenter__(), "fab/ directory not found"),
    ):
        with pytest.raises(fab.FabError, match=message):
            await call
