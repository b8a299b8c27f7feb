import signal

import pytest

from supervisor.storage import yaml

CODEX = "--dangerously-bypass-approvals-and-sandbox"


def test_resolve_agent_needs_no_project_and_omits_dispatch_for_native(sandbox):
    assert (
        sandbox.get_output("resolve-agent", "apply") == "model=opus\neffort=high\nprovider=claude"
    )


def test_an_alias_never_reaches_the_dispatch_line(repo):
    repo.write_config(dispatch={"mode": "headless"})
    assert repo.get_output("resolve-agent", "ship", "--alias", "--effort=").splitlines() == [
        "model=sonnet",
        "provider=claude",
        "dispatch=claude -p --permission-mode bypassPermissions --model sonnet",
    ]


def test_inside_tmux_a_pane_preference_gives_the_interactive_command(sandbox):
    env = {"TMUX": "/none,1,1", "FAB_DISPATCH_MODE": "pane", "FAB_AGENT_WORKERS": "kimi"}
    assert (
        sandbox.get_output("resolve-agent", "apply", env=env)
        == "model=\nprovider=kimi\ndispatch=kimi --auto"
    )


def test_an_empty_provider_is_looked_up_and_not_found(sandbox):
    failed = sandbox.run_fab("resolve-agent", "apply", "--provider=", code=1)
    assert 'unknown provider "" (available: agy, claude, codex, gemini, kimi)' in failed.stderr


def test_agent_execs_the_session_command_with_unchanged_arguments(sandbox):
    sandbox.write_script("codex", """printf '%s\\n' "$FAB_AGENT_WORKERS" "$@"; exit 7""")
    arguments = ["--repo", "two words", "$(touch pwned);", "--", "-h"]
    command = ("agent", "--provider", "codex", "--model", "a b", "--workers", "kimi", "--")
    process = sandbox.run_fab(*command, *arguments, env={"FAB_AGENT_WORKERS": "agy"}, code=7)
    assert process.stdout.splitlines() == ["kimi", CODEX, "-m", "a b", *arguments]


def test_the_session_does_not_inherit_an_ignored_sigpipe(repo):
    repo.write_config(providers={"p": {"interactive_command": "kill -PIPE $$"}})
    repo.run_fab("agent", "--provider", "p", code=-signal.SIGPIPE)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("--provider codex --workers agy -p", f"codex {CODEX}"),
        (
            "ship --provider agy --print -- -x",
            "agy --dangerously-skip-permissions --model gemini-3.6-flash-low -x",
        ),
        ("--provider kimi -t --headless", "sh -c 'kimi -m {model} -p \"$(cat)\"'"),
    ],
)
def test_print_flags_output_the_command(sandbox, args, expected):
    assert sandbox.get_output("agent", *args.split()) == expected


def test_yaml_contains_the_full_resolution(repo):
    repo.write_config(agent={"workers": "codex", "profiles": {"doing": {"model": "4.10"}}})
    expected = repo.get_output(
        "agent", "apply", "-o", "yaml", "--repo", repo.root, "--", "a b", cwd=repo.home
    )
    flags = f"{CODEX} -m 4.10 -c model_reasoning_effort=xhigh"
    assert list(yaml.load_document(expected, "").items()) == [
        ("selector", "apply"),
        ("kind", "stage"),
        ("role", "doing"),
        ("provider", "codex"),
        ("model", "4.10"),
        ("effort", "xhigh"),
        ("command", f"codex {flags} 'a b'"),
        ("model_alias", ""),
        ("template", f"codex {CODEX} -m {{model}} -c model_reasoning_effort={{effort}}"),
        ("fill_mode", "template"),
        (
            "source",
            {
                "provider": "agent.workers",
                "model": "agent.profiles.doing.model",
                "effort": "providers.codex.profiles.doing.effort",
            },
        ),
        ("skill_prefix", "$"),
        ("dispatch", {"rung": "headless", "command": f"codex exec {flags}"}),
    ]


def test_yaml_has_no_dispatch_for_native(sandbox):
    resolution = yaml.load_document(sandbox.get_output("agent", "-o", "yaml"), "")
    assert (resolution["selector"], resolution["kind"], resolution["model_alias"]) == (
        "default",
        "role",
        "fable",
    )
    assert "dispatch" not in resolution


def test_a_headless_only_provider_has_no_session_but_can_be_dispatched(repo):
    repo.write_config(providers={"p": {"headless_command": "batch"}})
    failed = repo.run_fab("agent", "--provider", "p", code=1)
    assert "configure providers.p.interactive_command" in failed.stderr
    resolution = yaml.load_document(repo.get_output("agent", "--provider", "p", "-o", "yaml"), "")
    assert (resolution["kind"], resolution["role"], resolution["dispatch"]["command"]) == (
        "provider",
        "",
        "batch",
    )


@pytest.mark.parametrize(
    "args", ["--headless", "-t --model=", "-o json", "-o yaml -p", "doing fast -- x"]
)
def test_invalid_flags_are_usage_errors(sandbox, args):
    assert sandbox.run_fab("agent", *args.split(), code=2).stdout == ""
