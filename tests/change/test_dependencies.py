import shutil

import pytest


@pytest.fixture
def change_directories(current_repo):
    return [
        current_repo.add_change(change_id, f"part-{change_id}")
        for change_id in ("aaaa", "1e10", "cccc")
    ]


def test_dependencies_are_added_listed_and_removed(run_fab, current_repo, change_directories):
    path = change_directories[0] / ".status.yaml"
    assert (
        current_repo.get_output("change", "depend", "aaaa", "--on", "1e10", "part-c")
        == "1e10\ncccc"
    )
    assert 'depends_on:\n    - "1e10"\n    - cccc\nlast_updated' in path.read_text()
    assert run_fab("change", "depend", "aaaa", "--on", "cccc") == run_fab(
        "change", "depend", "aaaa"
    )
    shutil.rmtree(change_directories[1])
    assert run_fab("change", "depend", "aaaa", "--remove", "1e10") == "cccc"
    assert run_fab("change", "depend", "aaaa", "--remove") == ""
    assert "depends_on" not in path.read_text()


def test_archived_change_is_a_valid_dependency(run_fab, change_directories):
    run_fab("change", "archive", "cccc")
    assert run_fab("change", "depend", "aaaa", "--on", "cccc") == "cccc"


def test_unknown_id_self_reference_or_cycle_adds_no_dependency(run_fab, change_directories):
    depend_command = ("change", "depend")
    assert 'No change matches "zzzz"' in run_fab(
        *depend_command, "aaaa", "--on", "cccc", "zzzz", code=1
    )
    assert "cannot depend on itself" in run_fab(*depend_command, "aaaa", "--on", "aaaa", code=1)
    assert "--on or --remove" in run_fab(*depend_command, "aaaa", "cccc", code=2)
    run_fab(*depend_command, "1e10", "--on", "aaaa")
    run_fab(*depend_command, "cccc", "--on", "1e10")
    assert "aaaa → cccc → 1e10 → aaaa" in run_fab(*depend_command, "aaaa", "--on", "cccc", code=1)
    assert run_fab(*depend_command, "aaaa") == ""
