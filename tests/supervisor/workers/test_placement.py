import anyio
from hypothesis import given
from hypothesis import strategies as st

from supervisor import dispatch as supervise
from supervisor.dispatch_paths import Dispatch
from supervisor.workers.base import LaunchRequest
from supervisor.workers.placement import PaneGeometry, plan_next_split
from tests.support.tmux import TmuxServer

SIZES = {"column_width": 45, "min_cols": 50, "min_rows": 20}


def read_geometry(server, *scope):
    pane_format = "#{pane_id} #{pane_left} #{pane_width} #{pane_height}"
    rows = map(str.split, server("list-panes", *scope, "-F", pane_format).splitlines())
    return {pane: tuple(map(int, sizes)) for pane, *sizes in rows}


def launch_concurrently(sandbox, count, options):
    records = []

    async def launch_one(number):
        request = LaunchRequest("sleep 1000", b"", pane=SIZES | options)
        records.append(
            await supervise.launch_attempt(Dispatch(sandbox.root, f"c{number}", "apply"), request)
        )

    async def launch_all():
        async with anyio.create_task_group() as tasks:
            for number in range(count):
                tasks.start_soon(launch_one, number)

    anyio.run(launch_all)
    return records


@given(st.integers(1, 500), st.integers(1, 200), st.integers(1, 99), st.booleans())
def test_split_leaves_room_for_border_and_target_pane(columns, rows, column_percent, worker):
    pane = PaneGeometry("%1", columns, rows, worker)
    split = plan_next_split(pane, [pane], column_percent)
    if not split.check_minimum_size(1, 1):
        assert split.is_horizontal != worker
        assert (
            columns - split.columns >= 2 if split.is_horizontal else rows - split.rows > split.rows
        )


def test_thirty_concurrent_launches_fill_one_column_then_use_windows(current_repo):
    server = TmuxServer(current_repo, rows=100)
    records = launch_concurrently(current_repo, 30, {"caller": server.initial_pane_id})

    window = read_geometry(server, "-t", server.initial_pane_id)
    assert window.pop(server.initial_pane_id) == (0, 109, 100)
    assert sorted(window.values()) == [(110, 90, 24), (110, 90, 24), (110, 90, 50)]
    all_panes = read_geometry(server, "-a")
    assert [all_panes[r.pane] for r in records if r.pane not in window] == [(0, 200, 50)] * 27
    assert server.get_variable("main:", "pane_id") == server.initial_pane_id


def test_missing_session_is_created_once_for_concurrent_launches(current_repo):
    records = launch_concurrently(current_repo, 5, {"session": "work"})
    listed = current_repo.run("tmux", "list-panes", "-s", "-t", "=work", "-F", "#{pane_id}").stdout
    assert sorted(listed.split()) == sorted(record.pane for record in records)


def test_column_has_configured_width_and_user_panes_are_unchanged(pane_agent, tmux_server):
    pane_agent.write_config("sleep 1000", dispatch={"column_width": 30})
    user_pane = tmux_server(
        "split-window", "-d", "-l", "10", "-P", "-F", "#{pane_id}", "sleep", "1000"
    )
    opened = pane_agent.run_dispatch_command("open").stdout
    assert opened == "opened ab12/apply (pane %2, split, title fab-ab12-apply)\n"
    assert read_geometry(tmux_server) == {
        "%0": (0, 139, 39),
        "%2": (140, 60, 39),
        user_pane: (0, 200, 10),
    }
    assert tmux_server.get_variable("%2", "pane_title") == "fab-ab12-apply"


def test_split_below_minimum_size_opens_window_and_reports_reason(pane_agent, tmux_server):
    tmux_server("resize-window", "-x", "80", "-y", "24")
    process = pane_agent.run_dispatch_command("open")
    assert process.stdout == "opened ab12/apply (pane %1, window fab-ab12-apply)\n"
    assert "36x24, below the 50x20 of dispatch.min_cols" in process.stderr
    assert read_geometry(tmux_server, "-a") == {"%0": (0, 80, 24), "%1": (0, 200, 50)}


def test_a_named_server_gets_a_window_whatever_the_callers_pane_is(pane_agent, tmux_server):
    other = TmuxServer(pane_agent.sandbox, "other")
    record = pane_agent.open_pane("-L", "other")
    assert other.get_variable(record.pane, "window_name") == "fab-ab12-apply"
    assert tmux_server.list_pane_ids() == [tmux_server.initial_pane_id]
    assert (
        "`fab pane capture -L other %1`" in pane_agent.run_dispatch_command("logs", code=1).stderr
    )
