import itertools

import pytest

from fab.agents.modes import DispatchMode, select_mode
from fab.agents.providers import Provider
from supervisor.errors import FabError

FULL = Provider("p", "tui", "batch", native=True)
CLI = Provider("p", "tui", "batch")
BATCH = Provider("p", headless_command="batch")


@pytest.mark.parametrize(
    ("preference", "provider", "problem", "reason"),
    [
        ("pane", FULL, None, "pane (preferred)"),
        ("native", FULL, None, "native (preferred)"),
        ("headless", FULL, None, "headless (preferred)"),
        ("pane", FULL, "no tmux", "native (descended: pane unavailable: no tmux)"),
        ("native", CLI, None, "headless (descended: native unavailable)"),
        (
            "pane",
            CLI,
            "tmux unreachable",
            "headless (descended: pane unavailable: tmux unreachable; native unavailable)",
        ),
        (
            "pane",
            BATCH,
            None,
            "headless (descended: pane unavailable: no interactive_command; native unavailable)",
        ),
    ],
)
def test_selection_reports_its_reason(preference, provider, problem, reason):
    selection = select_mode(preference, provider, tmux_problem=problem)
    assert selection == (reason.split()[0], f"mode: {reason}")


def test_the_first_possible_mode_at_or_below_the_preference_is_chosen():
    for start, tui, native, batch, tmux, orchestrated in itertools.product(
        range(3), *[(False, True)] * 5
    ):
        provider = Provider("p", "tui" * tui, "batch" * batch, native)
        is_supported = (tui and tmux, native and orchestrated, batch)
        possible = list(itertools.compress(list(DispatchMode)[start:], is_supported[start:]))
        options = {"tmux_problem": None if tmux else "no tmux", "native": orchestrated}
        if possible:
            assert select_mode(list(DispatchMode)[start], provider, **options).mode is possible[0]
        else:
            with pytest.raises(FabError, match=r"providers\.p\.headless_command"):
                select_mode(list(DispatchMode)[start], provider, **options)


def test_error_for_a_provider_without_modes_lists_the_three_keys():
    with pytest.raises(FabError, match=r"p\.interactive_command.*p\.native.*p\.headless_command"):
        select_mode("pane", Provider("p"), tmux_problem=None)


def test_error_for_a_pane_only_provider_names_tmux():
    with pytest.raises(FabError, match="run inside tmux"):
        select_mode("pane", Provider("p", "tui"), tmux_problem="no tmux")
