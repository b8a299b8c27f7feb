import json

import pytest

from fab.agents import gig
from fab.agents.roles import resolve_profile
from fab.config.cascade import read_config
from fab.project import Project
from supervisor.errors import FabError
from supervisor.storage import yaml

RESULT = {
    "role": "worker",
    "cli": "other",
    "model": "m1",
    "command": {"start": ["other"], "run": ["other", "a {model}"], "prompt": "flag:-p"},
    "env": {"TOKEN": "$SECRET", "QUIET": "1"},
    "can": {"run": True},
}


def test_aliases_presets_and_tool_default(current_repo):
    current_repo.write_file("fab/.fab-version", "2.31.1\n")
    current_repo.write_config(
        providers={"mine": {"headless_command": "old", "interactive_command": "session"}},
        clis={"mine": {"headless_command": "new"}},
        agent={"workers": "codex", "profiles": {"fast": {"provider": "agy", "cli": "kimi"}}},
        agent_presets={"a": {"workers": "mine", "session": "mine"}},
    )
    system = {"agent": {"preset": "a", "session": "claude"}}
    system["agent"]["profiles"] = {"default": {"model": "tool-default"}, "operator": {"model": "x"}}
    path = current_repo.write_file(current_repo.home / ".fab-kit/config.yaml", json.dumps(system))
    config = read_config(Project(current_repo.root))
    assert config.warnings == ()
    worker, session = (resolve_profile(config, role) for role in ("apply", "default"))
    assert [worker.build_command(headless=mode) for mode in (True, False)] == ["new", "session"]
    assert resolve_profile(config, "ship").provider.name == "kimi"
    assert (session.provider.name, session.model, session.provider.native) == ("claude", "", True)
    assert not resolve_profile(config, "operator").provider.native
    path.write_text("agent: {preset: b}\n")
    with pytest.raises(FabError, match=r'config\.yaml:1: .* no preset "b"'):
        resolve_profile(read_config(Project(current_repo.root)), "apply")


@pytest.mark.parametrize(
    "result", [{"env": {"A": "$(id)"}}, {"env": {"A;b": "1"}}, {"command": {"run": [1]}}, []]
)
def test_an_invalid_gig_result_is_rejected(result):
    with pytest.raises(FabError, match="update gig or fab"):
        gig.normalize_result(result)


def test_gig_resolves_the_roles_that_have_no_setting(repo):
    repo.write_file("fab/.fab-version", "2.35.3\n")
    repo.add_change(stage="apply")
    process = repo.run_fab("dispatch", "resolve", "apply")
    assert "gig is not installed" in process.stderr
    assert "cli: claude\nmodel: \n" in process.stdout
    repo.run_fab("dispatch", "resolve", "doing", code=2)

    reply = repo.write_file(repo.home / "reply", json.dumps({"schema": 1, "result": RESULT}))
    repo.write_script("gig", f'echo "$*" >{repo.home}/arguments; cat {reply}')
    output = repo.get_output("dispatch", "resolve", "ship", "-o", "yaml", "--model=")
    assert repo.read_file(repo.home / "arguments") == "who fast --model= --json\n"
    assert yaml.load_mapping(output, "")["dispatch"]["rung"] == "headless"
    repo.write_script("other", 'echo "$TOKEN|$QUIET|$1|$2|$3"')
    repo.run_fab("dispatch", "start", "ab12", "apply", stdin="Prompt", env={"SECRET": "s"})
    repo.run_fab("dispatch", "wait", "ab12", "apply")
    assert "s|1|a {model}|-p|Prompt" in repo.get_output("dispatch", "logs", "ab12", "apply")

    reply.write_text('{"schema": 2}')
    assert "schema 2" in repo.run_fab("dispatch", "resolve", "apply", code=1).stderr
    repo.write_script("gig", """echo '{"error": {"message": "no such preset"}}'; exit 1""")
    assert "no such preset" in repo.run_fab("agent", "--print", code=1).stderr
    repo.run_fab("config", "set", "agent.workers", "codex")
    assert "cli: codex" in repo.get_output("dispatch", "resolve", "apply")
