import pytest


def test_each_output_mode_works_from_any_directory(repo):
    change_directory = repo.add_change("1e10", "añadir-cosa")
    assert repo.get_output("resolve", "AÑADIR", cwd=change_directory) == "1e10"
    assert (
        repo.get_output("resolve", "--status", "1e10")
        == f"fab/changes/{change_directory.name}/.status.yaml"
    )
    assert (
        "[dir status] were all set" in repo.run_fab("resolve", "--status", "--dir", code=2).stderr
    )


def test_exact_id_takes_precedence_over_slug_match(run_fab, current_repo):
    current_repo.add_change("auth", "sign-in")
    current_repo.add_change("cd34", "oauth-flow")
    assert run_fab("resolve", "--folder", "Auth") == "260101-auth-sign-in"
    assert run_fab("change", "resolve", "oauth") == "260101-cd34-oauth-flow"
    assert run_fab("resolve", "--dir", "cd34") == "fab/changes/260101-cd34-oauth-flow/"
    run_fab("change", "archive", "auth")
    assert "260101-auth-sign-in is archived" in run_fab("resolve", "auth", code=1)


def test_no_reference_resolves_to_active_or_only_change(run_fab, current_repo):
    assert run_fab("resolve", code=1).startswith("ERROR: No active change. Run /fab-new")
    assert run_fab("resolve", "x", code=1) == "ERROR: No active changes found."
    current_repo.add_change("ab12")
    assert run_fab("resolve") == "ab12"
    assert run_fab.stderr == "(resolved from single active change)\n"
    other = current_repo.add_change("cd34")
    assert "multiple changes exist" in run_fab("resolve", code=1)
    run_fab("change", "switch", "cd34")
    assert (run_fab("resolve", ""), run_fab.stderr) == ("cd34", "")
    (other / ".status.yaml").unlink()
    assert run_fab("resolve") == "ab12"


def test_or_none_allows_no_match_but_not_ambiguity_or_missing_project(run_fab, current_repo):
    current_repo.add_change("ab12")
    current_repo.add_change("cd34")
    assert (
        run_fab("resolve", "--or-none")
        == run_fab("resolve", "--pane", "--or-none", "zz")
        == "(none)"
    )
    assert run_fab("resolve", "--or-none", "thing", code=1) == (
        'ERROR: Multiple changes match "thing": 260101-ab12-add-thing, 260101-cd34-add-thing.'
    )
    (current_repo.root / "fab/changes").rename(current_repo.root / "elsewhere")
    assert run_fab("resolve", "--or-none", "ab12", code=1) == "ERROR: fab/changes/ not found."
    assert run_fab("resolve", "--or-none") == "(none)"


@pytest.mark.parametrize("ref", ["", " ", "..", "archive", "fab/changes/260101-ab12-add-thing"])
def test_an_empty_reference_or_a_path_names_no_change(run_fab, change, ref):
    run_fab("change", "archive", ref, code=1)
    run_fab("status", "finish", ref, "intake", code=1)
    assert run_fab("change", "list") == f"{change.name}:intake:active:0.0"


def test_pane_finds_the_pane_that_works_on_the_change(repo, tmux_server):
    repo.add_change()
    repo.run_fab("change", "switch", "ab12")
    assert (
        repo.get_output("resolve", "--pane", "ab12", env=tmux_server.env)
        == tmux_server.initial_pane_id
    )
    assert "not inside a tmux session" in repo.run_fab("resolve", "--pane", code=1).stderr
