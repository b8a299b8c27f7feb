"""The files that sync may overwrite, prune and merge into."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.formats import Formats
from fab.kit_files import get_bundled_kit_dir
from fab.workspace import scaffold, skills
from fab.workspace.file_transaction import FileTransaction
from supervisor.errors import FabError

AGENTS, CLAUDE, OPENCODE = skills.SKILL_TARGETS
IGNORES = (get_bundled_kit_dir() / "scaffold/fragment-.gitignore").read_text()


def deploy_test_skills(sandbox, *targets, **kit):
    transaction = FileTransaction(sandbox.root)
    output = list(skills.deploy_skills(transaction, kit, list(targets or [AGENTS]), Formats()))
    transaction.commit()
    return "\n".join(output)


def list_deployed_files(sandbox, directory=".agents/skills"):
    return sorted(os.listdir(sandbox.root / directory))


@pytest.mark.parametrize("target", [AGENTS, OPENCODE])
def test_only_what_fab_deployed_is_updated_and_pruned(sandbox, target):
    def path(name):
        return sandbox.root / target.directory / target.get_skill_path(name)

    sandbox.write_file(path("mine"), "Mine")
    deploy_test_skills(sandbox, target, kept="1", dropped="1")
    assert "1 removed, 1 updated" in deploy_test_skills(sandbox, target, kept="2")
    assert (path("mine").read_text(), path("kept").read_text()) == ("Mine", "2")
    assert not (
        sandbox.root / target.directory / target.get_skill_path("dropped").split("/")[0]
    ).exists()


def test_files_added_to_a_pruned_skill_stay(sandbox):
    deploy_test_skills(sandbox, old="1")
    sandbox.write_file(".agents/skills/old/notes.md", "Mine")
    deploy_test_skills(sandbox, new="1")
    assert list_deployed_files(sandbox, ".agents/skills/old") == ["notes.md"]


def test_user_skill_with_a_kit_skill_name_is_preserved(repo):
    repo.write_file(".agents/skills/git-pr/SKILL.md", "Mine")
    for _ in range(2):
        assert "Kept your own" in deploy_test_skills(repo, **{"git-pr": "Kit", "_preamble": "Kit"})
    assert repo.read_file(".agents/skills/git-pr/SKILL.md") == "Mine"
    assert repo.run_git("status", "--short", "-uall") == "?? .agents/skills/git-pr/SKILL.md"


def test_a_users_own_ignore_lines_stay_and_confer_no_ownership(sandbox):
    sandbox.write_file(".agents/skills/private/SKILL.md", "Mine")
    sandbox.write_file(".agents/skills/.gitignore", "/private/\n")
    deploy_test_skills(sandbox, one="1")
    sandbox.write_file(
        ".agents/skills/.gitignore", sandbox.read_file(".agents/skills/.gitignore") + "*.tmp\n"
    )
    deploy_test_skills(sandbox, two="1")
    assert list_deployed_files(sandbox) == [".gitignore", "private", "two"]
    assert sandbox.read_file(".agents/skills/.gitignore").startswith("/private/\n*.tmp\n")


def test_skills_deployed_by_fab_kit_become_managed(sandbox):
    for name in ("_preamble", "fab-ff", "other"):
        sandbox.write_file(f".agents/skills/{name}/SKILL.md", "Theirs")
        sandbox.write_file(f".claude/skills/{name}/SKILL.md", "Theirs")
    sandbox.write_file("victim/SKILL.md", "Mine")
    entries = "/.gitignore\n/_preamble/\n/fab-ff/\n/other/\n/../../victim/\n"
    sandbox.write_file(".claude/skills/.gitignore", "# Made by fab sync\n" + entries)
    deploy_test_skills(sandbox, AGENTS, CLAUDE, **{"_preamble": "Ours", "fab-ff": "Ours"})
    for directory in (AGENTS.directory, CLAUDE.directory):
        assert sandbox.read_file(f"{directory}/fab-ff/SKILL.md") == "Ours"
    assert "other" in list_deployed_files(sandbox)
    assert "other" not in list_deployed_files(sandbox, CLAUDE.directory)
    assert sandbox.read_file("victim/SKILL.md") == "Mine"


@pytest.mark.parametrize(("link", "real"), [(".claude", ".agents"), (".agents", ".claude")])
def test_one_target_may_be_a_link_to_another(sandbox, link, real):
    (sandbox.root / link).mkdir()
    (sandbox.root / link / "skills").symlink_to(f"../{real}/skills")
    assert "is the same directory as" in deploy_test_skills(sandbox, AGENTS, CLAUDE, one="1")
    assert sandbox.read_file(f"{link}/skills/one/SKILL.md") == "1"


def test_a_skill_is_never_written_through_a_link(sandbox):
    deploy_test_skills(sandbox, one="1")
    user_skill = sandbox.write_file("mine.md", "Mine")
    (sandbox.root / ".agents/skills/one/SKILL.md").unlink()
    (sandbox.root / ".agents/skills/one/SKILL.md").symlink_to(user_skill)
    with pytest.raises(FabError, match="is a symlink"):
        deploy_test_skills(sandbox, one="2")
    assert user_skill.read_text() == "Mine"


def test_fragments_preserve_user_values_and_file_formatting(sandbox):
    sandbox.write_file(".gitignore", "\ufeff.fab-*\r\nIcon\r\r\nbuild/")
    sandbox.write_file(".envrc", "export IDEAS_FILE=todo.md\n")
    existing = {
        "model": "é",
        "cut": "\ud83d",
        "permissions": {"allow": ["Bash(make:*)"], "deny": ["x"]},
    }
    sandbox.write_file(".claude/settings.local.json", "\ufeff" + json.dumps(existing, indent="\t"))
    transaction = FileTransaction(sandbox.root)
    list(scaffold.plan_scaffold(transaction, get_bundled_kit_dir(), Formats(), claude=True))
    transaction.commit()
    assert sandbox.read_file(".gitignore").startswith("\ufeff.fab-*\r\nIcon\r\r\nbuild/\r\n\r\n")
    assert sandbox.read_file(".gitignore").count(".fab-*") == 1
    assert sandbox.read_file(".envrc").count("IDEAS_FILE") == 1
    assert "WORKTREE_INIT_SCRIPT" in sandbox.read_file(".envrc")
    text = sandbox.read_file(".claude/settings.local.json")
    assert text.startswith('\ufeff{\n\t"model": "é"')
    merged = json.loads(text[1:])["permissions"]
    assert (merged["allow"][:2], merged["deny"]) == (["Bash(make:*)", "Bash(fab:*)"], ["x"])


@given(st.lists(st.sampled_from([*IGNORES.splitlines(), "", "build/", "# note"]), unique=True))
def test_merging_lines_only_appends_once_and_never_hides_the_pin(lines):
    text = "".join(f"{line}\n" for line in lines)
    merged = scaffold.merge_lines(text, IGNORES)
    assert merged.startswith(text)
    assert scaffold.merge_lines(merged, IGNORES) == merged
    assert merged.rindex("!fab/.fab-version") > merged.rindex(".fab-*")
