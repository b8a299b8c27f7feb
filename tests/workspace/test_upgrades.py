import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.formats import NEWEST_VERSION, Version
from fab.kit_files import get_bundled_kit_dir
from fab.workspace import migration_discovery
from fab.workspace.file_transaction import FileTransaction
from fab.workspace.migration_discovery import Migration
from fab.workspace.migrations import MIGRATION_STEPS
from fab.workspace.update import get_upgrade_command
from supervisor.storage import yaml
from tests.support.directory_snapshot import snapshot_directory
from tests.support.packaging import copy_source, get_index_variables

CONFIG = "fab/project/config.yaml"
SETTINGS = ".claude/settings.local.json"
OLD = """\
# Ours.
project:
    name: shop  # the store
agent:
    spawn_command: claude --verbose
    tiers:
        thinking: {model: deep}
        doing: {model: quick, spawn_command: 'codex exec -m {model}'}
fab_version: 2.12.0
review_tools:
    codex: true
    copilot: false
stage_directives:
    apply: [Mind the gap]
"""


def build_hooks(*commands):
    return {
        "Stop": [{"matcher": "", "hooks": [{"type": "command", "command": c} for c in commands]}]
    }


def test_an_old_project_is_migrated_whole(repo):
    repo.write_file(CONFIG, OLD)
    repo.write_file("fab/project/code-review.md", "# Ours\n")
    repo.write_file(SETTINGS, json.dumps({"hooks": build_hooks("fab hook stop", "make tidy")}))
    repo.run_git("worktree", "add", "-q", "../other")
    repo.write_file(
        f"../other/{SETTINGS}", json.dumps({"a": 1, "hooks": build_hooks("fab hook stop")})
    )
    assert "run `fab upgrade-repo`" in repo.get_output("sync")
    assert "[1/4] 2.12.1 -> 2.13.0 (2.12.1-to-2.13.0.md)" in repo.get_output("migrations-status")

    assert repo.get_output("upgrade-repo").endswith(f"Updated: 2.12.0 -> {NEWEST_VERSION}")
    text = repo.read_file(CONFIG)
    assert text.startswith("# Ours.\nproject:\n    name: shop  # the store\n")
    assert "Mind the gap" in text
    assert "fab_version" not in text
    review = repo.run_fab("agent", "review", "--print")
    assert (review.stdout.split()[:4], review.stderr) == (
        ["claude", "--verbose", "--model", "deep"],
        "",
    )
    assert repo.get_output("agent", "apply", "--headless", "--print") == "codex exec -m quick"
    assert (
        repo.read_file("fab/project/code-review.md")
        == "# Ours\n\n## Review Tools\n\n- copilot: false\n"
    )
    assert json.loads(repo.read_file(SETTINGS)) == {"hooks": build_hooks("make tidy")}
    assert json.loads(repo.read_file(f"../other/{SETTINGS}")) == {"a": 1}
    assert repo.get_json("migrations-status") == {
        "local": str(NEWEST_VERSION),
        "engine": str(NEWEST_VERSION),
        "applicable": [],
        "gap_skips": [],
        "overlaps": [],
    }
    before = snapshot_directory(repo.root)
    assert "Already on the latest version" in repo.get_output("upgrade-repo", str(NEWEST_VERSION))
    assert snapshot_directory(repo.root) == before


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "dispatch: {watchable: true, reap_done: false}",
            "dispatch: {mode: pane, reap_done: false}",
        ),
        ("dispatch:\n  watchable: false\nsource_paths: [a]", "source_paths: [a]"),
        ("dispatch:\n  watchable: true\n  mode: native", "dispatch: {mode: native}"),
        (
            "providers: {claude: {dispatch_command: c}}",
            "{providers: {claude: {dispatch_command: c}}, dispatch: {mode: headless}}",
        ),
        ("agent:\n  spawn_command: c", "providers: {claude: {interactive_command: c}}"),
        ("agent:\n  tiers:\n    ship: {model: m}", "agent: {tiers: {fast: {model: m}}}"),
        ("agent:\nproviders: 3\nfab_version: 2.1.0", "{agent: null, providers: 3}"),
        ("fab_version: 2.1.0", "{}"),
    ],
)
def test_steps_rewrite_old_keys_once(sandbox, old, new):
    sandbox.write_file(CONFIG, old + "\n")
    edits = FileTransaction(sandbox.root)
    for _ in range(2):
        for step in MIGRATION_STEPS.values():
            step(edits)
        assert yaml.load_mapping(edits.read_file(sandbox.root / CONFIG), "") == yaml.load_document(
            new, ""
        )


def test_every_step_belongs_to_a_shipped_migration():
    chain = migration_discovery.plan_migrations(
        Version(2, 0, 0), migration_discovery.list_migrations(get_bundled_kit_dir())
    )
    names = [migration.file for migration in chain.applicable]
    assert names[: len(MIGRATION_STEPS)] == list(MIGRATION_STEPS)


@given(st.integers(0, 9), st.sets(st.tuples(st.integers(0, 8), st.integers(1, 3)), max_size=4))
def test_the_chain_is_every_migration_that_ends_later_unless_two_overlap(local, spans):
    migrations = [Migration(Version(2, a, 0), Version(2, a + n, 0), f"{a}+{n}") for a, n in spans]
    chain = migration_discovery.plan_migrations(Version(2, local, 0), migrations)
    covered = [minor for a, n in spans for minor in range(a, a + n)]
    assert bool(chain.overlaps) == (len(covered) > len(set(covered)))
    later = sorted(m for m in migrations if m.to_version.minor > local)
    assert chain.applicable == ([] if chain.overlaps else later)


def test_a_failed_sync_stamps_nothing_and_a_newer_pin_is_never_lowered(repo):
    repo.write_file("fab/.fab-version", "\ufeffv2.19.0\r\n")
    script = repo.write_file("fab/sync/fail.sh", "exit 1")
    process = repo.run_fab("upgrade-repo", code=1)
    assert "sync failed: " in process.stderr
    assert "Updated: " not in process.stdout
    assert "2.19.0" in repo.read_file("fab/.fab-version")
    script.unlink()
    repo.write_file("fab/.fab-version", "2.24.1\n")
    assert "stays at 2.24.1" in repo.get_output("upgrade-repo", "2.20.10")
    assert repo.read_file("fab/.fab-version") == "2.24.1\n"


def test_unavailable_version_is_rejected_with_install_instructions(repo):
    repo.write_file("fab/.fab-version", "1.9.1\n")
    before = snapshot_directory(repo.root)
    assert "`fab update`" in repo.run_fab("upgrade-repo", "2.99.0", code=1).stderr
    assert "`fab update`" in repo.run_fab("upgrade-repo", "--latest", code=1).stderr
    assert "with fab-kit first" in repo.run_fab("upgrade-repo", code=1).stderr
    assert "run `fab sync`" in repo.run_fab("migrations-status", code=1).stderr
    assert snapshot_directory(repo.root) == before


def test_unmanaged_installation_gets_an_upgrade_command():
    git = {"url": "file:///a b", "vcs_info": {"vcs": "git", "requested_revision": "main"}}
    by_pip = get_upgrade_command(Path("/env"), "pip", json.dumps(git))
    assert str(by_pip) == "/env/bin/python -m pip install --force-reinstall 'git+file:///a b@main'"
    editable = {"url": "file:///a%20b", "dir_info": {"editable": True}}
    checkout = get_upgrade_command(Path("/env"), "uv", json.dumps(editable))
    assert str(checkout) == "git -C '/a b' pull"
    assert not by_pip.is_managed
    assert not checkout.is_managed


@pytest.mark.install
@pytest.mark.parametrize("tool", ["uv", "pipx"])
def test_update_installs_a_new_commit_with_the_original_installer(sandbox, tool):
    copy_source(sandbox)
    sandbox.link_program(tool)
    env = get_index_variables()
    env |= dict.fromkeys(("UV_TOOL_DIR", "PIPX_HOME"), str(sandbox.home / "tools"))
    env |= dict.fromkeys(("UV_TOOL_BIN_DIR", "PIPX_BIN_DIR"), str(sandbox.bin))
    install = ("uv", "tool", "install") if tool == "uv" else ("pipx", "install")
    sandbox.run(
        *install,
        "--python",
        os.path.realpath(sys.executable),
        f"git+file://{sandbox.root}",
        env=env,
        cwd=sandbox.home,
    )
    sandbox.write_file("kit/reference/new.md", "New\n")
    sandbox.commit_all()
    assert f"Running {tool} " in sandbox.get_output("update", env=env, cwd=sandbox.home)
    assert Path(sandbox.get_output("kit-path", cwd=sandbox.home), "reference/new.md").exists()
