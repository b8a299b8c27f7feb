from tests.support.sandbox import wait_until

RECORD_INVOCATION = (
    'printf "%s\\n" "$PWD" "$FAB_AGENT_WORKERS" "$@" > "$HOME/t"; mv "$HOME/t" "$HOME/invocation"'
)


def read_invocation(sandbox):
    wait_until((sandbox.home / "invocation").exists)
    return sandbox.read_file(sandbox.home / "invocation").splitlines()


def test_concurrent_launches_open_one_window(repo, tmux_server):
    repo.write_script("claude", f"{RECORD_INVOCATION}; exec sleep 1000")
    tmux_server("new-window", "-d", "-n", "operator-logs", "sleep 1000")
    launch = ("fab", "operator", "--workers", "it's")
    children = [repo.spawn(*launch, env=tmux_server.env, cwd=repo.root / "fab") for _ in range(3)]
    outputs = sorted(child.communicate()[0] for child in children)
    assert outputs == ["Launched operator.\n", *["Switched to existing operator tab.\n"] * 2]
    assert tmux_server("list-windows", "-a", "-F", "#W").split().count("operator") == 1
    cwd, workers, *arguments = read_invocation(repo)
    assert (cwd, workers, arguments[-1]) == (str(repo.root), "it's", "/fab-operator")


def test_the_window_is_found_in_another_session(sandbox, tmux_server):
    tmux_server("new-session", "-d", "-s", "other", "sleep 1000")
    tmux_server("new-window", "-d", "-t", "other:", "-n", "operator", "sleep 1000")
    assert (
        sandbox.get_output("operator", env=tmux_server.env) == "Switched to existing operator tab."
    )
    assert tmux_server.get_variable("other:", "window_name") == "operator"


def test_launch_requires_tmux_and_an_agent_but_no_project(sandbox, tmux_server):
    assert "not inside a tmux session" in sandbox.run_fab("operator", code=1).stderr
    assert (
        "claude is not on PATH" in sandbox.run_fab("operator", env=tmux_server.env, code=1).stderr
    )
    sandbox.write_script("codex", RECORD_INVOCATION)
    sandbox.run_fab("operator", env=tmux_server.env | {"FAB_AGENT_SESSION": "codex"})
    assert read_invocation(sandbox)[-1] == "$fab-operator"


def test_launch_is_delegated_to_a_run_kit_that_supports_it(sandbox):
    sandbox.write_script("rk", '[ "$2" = --help ] && { echo "$HELP"; exit; }; echo "$@"; exit 7')
    result = sandbox.run_fab("operator", "--workers", "a b", env={"HELP": "--workers"}, code=7)
    assert result.stdout == "operator --workers a b\n"
    assert "not inside a tmux session" in sandbox.run_fab("operator", code=1).stderr
