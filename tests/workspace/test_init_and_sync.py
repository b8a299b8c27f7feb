import json
import os
import shutil

import pytest

from fab.formats import NEWEST_VERSION
from fab.workspace import layout_detection
from supervisor.storage import yaml
from tests.support.directory_snapshot import snapshot_directory

ALL = {"FAB_AGENTS": "claude opencode"}
SETTINGS = ".claude/settings.local.json"


def test_change_can_be_created_after_init(sandbox):
    sandbox.run_git("init", "-q")
    for path in ("shop/cart.py", "tests/test_cart.py", "docs/conf.py"):
        sandbox.write_file(path, "")
    assert "/fab-new" in sandbox.get_output("init", cwd=sandbox.root / "shop")
    assert yaml.load_file(sandbox.root / "fab/project/config.yaml") == {
        "project": {"name": "repo"},
        "source_paths": ["shop/"],
        "test_paths": ["tests/**", "**/test_*.py"],
    }
    assert sandbox.read_file("fab/.fab-version") == f"{NEWEST_VERSION}\n"
    assert sandbox.read_file("fab/.kit-migration-version") == f"{NEWEST_VERSION}\n"
    assert (sandbox.root / ".agents/skills/fab-new/SKILL.md").is_file()
    assert not (sandbox.root / ".claude").exists()
    assert not (sandbox.root / ".opencode").exists()
    untracked = sandbox.run_git("status", "--short", "-uall")
    assert "fab/.fab-version" in untracked
    assert ".agents" not in untracked
    sandbox.run_fab("memory-index", "--check")
    assert (
        sandbox.run_fab(
            "preflight", sandbox.get_output("change", "new", "--slug", "first-change")
        ).stderr
        == ""
    )


def test_repeated_init_or_sync_preserves_user_files(sandbox):
    sandbox.run_git("init", "-q")
    sandbox.run_fab("init", env=ALL)
    sandbox.write_file("fab/project/constitution.md", "Mine\n")
    sandbox.write_file("fab/project/config.yaml", "project: {name: mine}\n")
    sandbox.write_file("fab/.fab-version", "2.34.2\n")
    before = snapshot_directory(sandbox.root)
    inodes = [path.stat().st_ino for path in before]
    sandbox.run_fab("init", env=ALL)
    assert "39 unchanged" in sandbox.get_output("sync", env=ALL)
    assert snapshot_directory(sandbox.root) == before
    assert [path.stat().st_ino for path in before] == inodes


def test_skills_deploy_for_installed_clis_unless_fab_agents_is_set(repo):
    repo.write_script("claude", "exit 1")
    repo.run_fab("sync", env={"FAB_AGENTS": "opencode"})
    assert (repo.root / ".opencode/commands/_preamble.md").is_file()
    assert not (repo.root / ".claude").exists()
    repo.run_fab("sync")
    assert repo.read_file(".claude/skills/fab-ff/SKILL.md") == repo.read_file(
        ".agents/skills/fab-ff/SKILL.md"
    )
    assert "Bash(fab:*)" in json.loads(repo.read_file(SETTINGS))["permissions"]["allow"]
    assert ".claude" not in repo.run_git("status", "--short")


def test_commands_outside_a_project_report_the_cause(sandbox):
    (sandbox.root / "fab").mkdir()
    message = "not in a fab-managed repo. Run 'fab init' to set one up\n"
    assert sandbox.run_fab("sync", code=3).stderr == message
    assert sandbox.run_fab("migrations-status", code=3).stderr == message
    assert message in sandbox.run_fab("upgrade-repo", code=1).stderr
    assert (
        "requires a git repository — run 'git init' first" in sandbox.run_fab("init", code=1).stderr
    )
    assert list(snapshot_directory(sandbox.root)) == [sandbox.root / "fab"]


def test_kit_override_allows_sync_but_not_init_or_upgrade(repo):
    repo.write_file("../kit/skills/only.md", "Only\n")
    repo.write_file("../kit/VERSION", "2.30.0\n")
    env = {"FAB_KIT_PATH": "../kit"}
    assert f"kit: {repo.base}/kit (FAB_KIT_PATH override)" in repo.get_output("sync", env=env)
    assert sorted(os.listdir(repo.root / ".agents/skills")) == [".gitignore", "only"]
    for command in ("init", "upgrade-repo"):
        assert "unset FAB_KIT_PATH" in repo.run_fab(command, env=env, code=1).stderr
    assert "not a kit" in repo.run_fab("sync", env={"FAB_KIT_PATH": "fab"}, code=1).stderr
    assert (repo.root / ".agents/skills/only/SKILL.md").exists()


def test_scripts_run_in_order_from_the_root_and_a_failure_stops_them(repo):
    repo.write_file("fab/sync/1 first.sh", "echo one in $PWD")
    repo.write_file("fab/sync/2.sh", "exit 7")
    repo.write_file("fab/sync/3.sh", "echo three")
    process = repo.run_fab("sync", "--project", cwd=repo.root / "fab", code=1)
    assert process.stdout.splitlines() == [
        "Running fab/sync/1 first.sh",
        f"one in {repo.root}",
        "Running fab/sync/2.sh",
    ]
    assert "fab/sync/2.sh exited 7" in process.stderr
    assert "Running" not in repo.get_output("sync", "--shim")


def create_symlink(sandbox, name, target):
    (sandbox.root / name).parent.mkdir(exist_ok=True)
    (sandbox.root / name).symlink_to(target)


BAD = {
    "settings.local.json:2: is not valid JSON": lambda sandbox: sandbox.write_file(
        SETTINGS, '{\n"a": 1,,}'
    ),
    '"permissions.allow" should be a list': lambda sandbox: sandbox.write_file(
        SETTINGS, '{"permissions": {"allow": "all"}}'
    ),
    "nested too deeply": lambda sandbox: sandbox.write_file(SETTINGS, "[" * 200_000),
    "which is outside the project": lambda sandbox: create_symlink(
        sandbox, ".claude/skills", sandbox.home
    ),
    "which does not exist": lambda sandbox: create_symlink(sandbox, ".agents", "gone"),
    ".opencode is a file": lambda sandbox: sandbox.write_file(".opencode", ""),
    "should hold one version": lambda sandbox: sandbox.write_file("fab/.fab-version", "latest\n"),
    "run `fab update`": lambda sandbox: sandbox.write_file("fab/.fab-version", "3.0.0\n"),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_input_is_named_and_nothing_is_written(sandbox, cause):
    sandbox.run_git("init", "-q")
    BAD[cause](sandbox)
    before = snapshot_directory(sandbox.base)
    assert cause in sandbox.run_fab("init", env=ALL, code=1).stderr
    assert snapshot_directory(sandbox.base) == before


def test_read_only_directory_is_reported_and_nothing_is_written(sandbox):
    sandbox.run_git("init", "-q")
    (sandbox.root / ".claude").mkdir(mode=0o555)
    before = snapshot_directory(sandbox.root)
    # Permissions do not bind root until it gives up the capability that overrides them.
    drop = (shutil.which("setpriv"), "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
    assert ".claude is read-only" in sandbox.run(*drop, "fab", "init", env=ALL, code=1).stderr
    assert snapshot_directory(sandbox.root) == before


def test_failed_transaction_is_rolled_back(repo):
    repo.write_file(".gitignore", "build/\r\n")
    before = snapshot_directory(repo.root)
    process = repo.run("sh", "-c", "trap '' XFSZ; ulimit -f 8; fab sync", code=1)
    assert "SKILL.md: File too large" in process.stderr
    assert snapshot_directory(repo.root) == before


@pytest.mark.parametrize(
    ("paths", "sources", "tests"),
    [
        (
            "cmd/a.go internal/b.go internal/b_test.go vendor/c.go",
            ["cmd/", "internal/"],
            ["**/*_test.go"],
        ),
        ("tool.py test_tool.py .github/x.sh", ["tool.py"], ["**/test_*.py"]),
        ("README.md", [], []),
    ],
)
def test_paths_are_detected_from_file_names(paths, sources, tests):
    assert layout_detection.detect_source_paths(paths.split()) == sources
    assert layout_detection.detect_test_paths(paths.split()) == tests
