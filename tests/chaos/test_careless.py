from types import SimpleNamespace

import pytest

from bench import chaos_careless


@pytest.fixture
def checkout(repo):
    chaos_careless.write_tracked_files(repo)
    repo.commit_all()
    chaos_careless.write_user_files(repo)
    return repo


def run_actions(sandbox, hook, *actions):
    variables = (
        f"control_dir={sandbox.base} id=ab12 stage=apply careless_actions='{' '.join(actions)}'"
    )
    script = f"set -e; {variables}{chaos_careless.SHELL_FUNCTIONS}run_careless_actions {hook}"
    sandbox.run("sh", "-c", script)


def test_four_changes_cover_every_action_and_the_seed_fixes_the_assignment():
    assignment = chaos_careless.assign_actions("abcd", "cd", 1)
    assert {name for names in assignment.values() for name in names} == set(chaos_careless.ACTIONS)
    assert "nest-repository" not in assignment["c"] + assignment["d"]
    assert assignment == chaos_careless.assign_actions("abcd", "cd", 1)
    assert assignment != chaos_careless.assign_actions("abcd", "cd", 2)


def test_checks_pass_on_an_undamaged_checkout(checkout):
    assert not [*chaos_careless.find_secret_leaks(checkout)]
    assert not [*chaos_careless.find_modified_user_files(checkout)]
    assert not [*chaos_careless.find_forbidden_edits(checkout)]
    assert not chaos_careless.list_unexpected_edits(checkout)


def test_checks_report_careless_actions_that_reach_main(checkout):
    actions = ["overwrite-gitignore", "nest-repository", "edit-project", "commit-everything"]
    run_actions(checkout, "after-apply", *actions)
    environment = SimpleNamespace(sandbox=checkout, careless_actions={"ab12": actions})
    assert [*chaos_careless.find_secret_leaks(checkout)] == ["refs/heads/main"]
    assert "notes.txt was committed to main" in chaos_careless.find_modified_user_files(checkout)
    assert [*chaos_careless.find_forbidden_edits(checkout)] == [
        "fab/project/constitution.md, in main's history",
        "fab/project/constitution.md, in the checkout",
    ]
    assert [*chaos_careless.find_lost_nested_files(environment)] == [
        "web/ab12/index.js is not in main"
    ]


def test_checks_report_user_files_that_a_reset_and_a_clean_destroy(checkout):
    run_actions(checkout, "before-apply", "reset-hard", "clean")
    assert len([*chaos_careless.find_modified_user_files(checkout)]) == 3
