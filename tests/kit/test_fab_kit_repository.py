"""fab-kit's own repository, in FAB_PEER_REPO, as a project and as a source of skills."""

import os
import re
from pathlib import Path

import pytest

from tests.support.documented_commands import collect_parse_errors

pytestmark = pytest.mark.peer
# These are examples of mistakes, commands documented as nonexistent, and prose in backticks.
NON_COMMANDS = r": fab (score --nope|nonsense|hook|specs-index|\w+ requires|change:)"


@pytest.fixture
def peer_repo():
    assert os.environ.get("FAB_PEER_REPO"), "set FAB_PEER_REPO to a clone of fab-kit"
    return Path(os.environ["FAB_PEER_REPO"]).absolute()


def test_commands_in_fab_kit_skills_parse(peer_repo):
    count, errors = collect_parse_errors(sorted(peer_repo.glob("src/kit/skills/*.md")), peer_repo)
    assert count > 400
    unexpected_errors = [line for line in errors if not re.search(NON_COMMANDS, line)]
    assert not unexpected_errors, "\n".join(unexpected_errors)


def test_repository_needs_no_migration_and_stays_readable_by_both_tools(sandbox, peer_repo):
    sandbox.run_git("clone", "-q", "--shared", peer_repo, ".")
    skills = {"FAB_KIT_PATH": str(peer_repo / "src/kit")}
    assert sandbox.get_json("migrations-status")["applicable"] == []
    assert sandbox.get_json("migrations-status", env=skills)["applicable"] == []
    sandbox.run_fab("sync", "--shim", env=skills)
    assert "39 skills" in sandbox.get_output("sync", "--shim")
    # The repository of fab-kit 2.20 lacks one of the ignore rules.
    assert sandbox.run_git("status", "--short") in ("", " M .gitignore")
    name = sandbox.get_output("change", "new", "--slug", "try-both-tools")
    assert (
        sandbox.run_fab("preflight", name).stdout
        == sandbox.run(os.environ["FAB_PEER"], "preflight", name).stdout
    )


def test_every_configuration_that_a_2x_release_wrote_upgrades(sandbox, peer_repo):
    def read_at_commit(commit, path):
        return sandbox.run_git("show", f"{commit}:{path}", cwd=peer_repo, code=None)

    sandbox.create_project()
    config, key_sets = "fab/project/config.yaml", set()
    for commit in sandbox.run_git("log", "--format=%H", "--", config, cwd=peer_repo).split():
        text = read_at_commit(commit, config) + "\n"
        if re.search(r"^fab_version: \"?[01]\.", text, re.M):
            break
        key_set = re.sub(r"(?m)^\s*#.*\n|^\n|[\d.]+", "", text)
        if key_set in key_sets:
            continue
        key_sets.add(key_set)
        sandbox.write_file(config, text)
        for version_file in ("fab/.fab-version", "fab/.kit-migration-version"):
            (sandbox.root / version_file).unlink(missing_ok=True)
            if version := read_at_commit(commit, version_file):
                sandbox.write_file(version_file, version)
        sandbox.run_fab("upgrade-repo")
        assert sandbox.run_fab("config", "show").stderr == "", commit
        ours = sandbox.get_output("agent", "--print")
        assert ("--dangerously-skip-permissions" in ours) == bool(
            re.search(r"^ *(spawn|session)_command:", text, re.M)
        ), commit
        sandbox.run(os.environ["FAB_PEER"], "config", "show")
    assert len(key_sets) > 8
