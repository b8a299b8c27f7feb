import asyncio

import pytest

import fab
from tests.support.scripted_agent import ScriptedAgent


async def test_a_watching_run_is_steered_until_it_lands(current_repo, monkeypatch):
    agent = ScriptedAgent(current_repo, run={"require_approval": True})
    monkeypatch.setenv("FAB_RUN_SANDBOX_PATHS", current_repo.env["FAB_RUN_SANDBOX_PATHS"])
    current_repo.add_change()
    current_repo.commit_all()
    agent.set_script("ab12.apply.1", "wait_barrier never")
    events = asyncio.Queue()

    async def wait_for_event(name):
        async with asyncio.timeout(20):
            while (event := await events.get())["event"] != name:
                print(event["event"], event["message"])

    async with fab.open_project(current_repo.root) as project:
        await project.pause_queue()
        assert await project.set_priority("ab12") == 1
        run = asyncio.create_task(project.run(land=True, watch=True, on_event=events.put_nowait))
        await wait_for_event("run-started")
        assert [row["priority"] for row in await project.list_queue()] == [1]
        await project.resume_queue()
        await asyncio.to_thread(agent.wait_for_invocation, "ab12 apply")
        await project.cancel_change("ab12")
        await wait_for_event("change-stopped")
        await project.retry_change("ab12")
        await wait_for_event("change-stopped")
        first_diff = await project.get_diff("ab12")
        await project.revise_change("ab12", "Do it again.")
        await wait_for_event("change-stopped")
        with pytest.raises(fab.FabError, match="examine its diff again"):
            await project.approve_change("ab12", head=first_diff.head)
        diff = await project.get_diff("ab12")
        assert "+turn 3" in diff.patch
        assert await project.approve_change("ab12", head=diff.head) == diff.head
        await wait_for_event("change-landed")
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
        assert (await project.get_summary("ab12")).state == "landed"
        change_id = await project.add_change("Export as CSV")
        assert await project.add_change("export as csv.") == change_id
        assert change_id in await project.changes()
