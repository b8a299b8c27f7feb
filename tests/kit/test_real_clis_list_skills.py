"""The agent CLIs find what `fab init` deploys, and offer it to the model."""

import json
import shlex

import pytest

from fab.kit_files import get_bundled_kit_dir
from fab.workspace.skills import read_skills
from tests.support.real_agents import HEADLESS_COMMANDS, RealAgents

pytestmark = pytest.mark.agents
SKILLS = [name for name in read_skills(get_bundled_kit_dir()) if not name.startswith("_")]


@pytest.mark.parametrize(("cli", "prefix"), [("claude", "/"), ("codex", "$")])
def test_the_cli_lists_every_skill_and_loads_the_one_named(sandbox, cli, prefix):
    sandbox.run_git("init", "-q")
    with RealAgents(sandbox) as agents:
        sandbox.run_fab("init")
        completed = sandbox.run(*shlex.split(HEADLESS_COMMANDS[cli]), stdin=f"{prefix}fab-help")
        request_text = json.dumps(agents.model.requests[0].body)
    assert [name for name in SKILLS if f"- {name}: " not in request_text] == []
    assert "Run `fab fab-help` and show its output" in request_text
    assert "SKILL.md" not in completed.stderr
