import os

import pytest

from fab.cli.main import invoke_command
from fab.config import edit
from fab.config.locations import get_project_config_file, get_system_config_file
from fab.config.reference import render_reference
from fab.config.registry import FIELDS, TOP_LEVEL_FIELDS
from fab.formats import Formats, get_formats
from fab.project import Project
from supervisor.errors import FabError
from supervisor.storage import yaml

CONFIG = "fab/project/config.yaml"
PEER = os.environ.get("FAB_PEER")


@pytest.fixture
def config_file(config_sandbox):
    return get_project_config_file(Project(config_sandbox.root))


def test_explain_is_a_valid_file_that_names_every_key(load_test_config):
    text = render_reference(None)
    config = load_test_config(text)
    assert not config.warnings
    assert config.get_by_path("providers") == load_test_config("").get_by_path("providers")
    assert config.get("run.setup") is None
    assert all(field.path[-1] in text for field in FIELDS)


def test_explain_takes_a_key_and_needs_no_project(sandbox):
    assert yaml.load_document(
        sandbox.get_output("config", "reference", "dispatch.mode"), ""
    ).keys() == {"dispatch"}
    rows = sandbox.get_json("config", "explain", "agent.profiles.fast.model")
    assert [row["key"] for row in rows] == [
        "agent.session",
        "agent.workers",
        "agent.preset",
        "agent.profiles",
    ]
    assert list(rows[0]) == ["key", "default", "description", "scope", "advertise"]
    assert rows[3]["renamed_from"] == "agent.tiers"
    assert rows[3]["default"]["fast"]["model"] == "sonnet"
    assert 'mean "run.jobs"' in sandbox.run_fab("config", "explain", "run.job", code=1).stderr


def test_show_composes_every_tier(config_sandbox):
    config_sandbox.write_config(agent={"workers": "codex"}, source_paths=["a", "b"], retired=1)
    result = config_sandbox.run_fab("config", "show")
    output = yaml.load_document(result.stdout, "")
    assert output["agent"]["profiles"]["fast"] == {
        "effort": "low",
        "model": "gpt-6-luna",
        "provider": "codex",
    }
    assert {row.path[0] for row in TOP_LEVEL_FIELDS if row.default is not None} < output.keys()
    assert result.stderr.startswith(
        f'fab: warning: {config_sandbox.root / CONFIG}:4: unknown key "retired"'
    )
    assert config_sandbox.get_output("config", "show", "source_paths") == "[a, b]"
    lines = [
        " ".join(line.split())
        for line in config_sandbox.get_output("config", "show", "--origin").split("\n")
    ]
    assert f"agent.workers = codex # {config_sandbox.root / CONFIG}" in lines
    assert "run.jobs = 4 # default" in lines


def test_show_origin_lists_shadowed_tiers(sandbox):
    sandbox.run_fab("config", "set", "agent.workers", "kimi3", "--system")
    agents_path = sandbox.home / ".config/fab-kit/agents.yaml"
    output = sandbox.get_output(
        "config", "show", "agent.workers", "--origin", env={"FAB_AGENT_WORKERS": "codex"}
    )
    assert output.splitlines() == [
        "agent.workers = codex   # env $FAB_AGENT_WORKERS  (effective)",
        f"agent.workers = kimi3   # system {agents_path}  (shadowed)",
        "agent.workers = claude  # default  (shadowed)",
    ]


@pytest.mark.parametrize(
    ("args", "code", "printed"),
    [
        ("show stage_hooks.apply.pre", 0, "null\n"),
        ("show hosts --origin", 0, "hosts = null  # (no tier defines this key)\n"),
        ("show providers.nope.native", 1, ""),
        ("unset nope", 1, ""),
        ("init --system --project", 1, ""),
        ("upgrade --system --all", 2, ""),
    ],
)
def test_edge_cases(config_sandbox, monkeypatch, capsys, args, code, printed):
    monkeypatch.chdir(config_sandbox.root)
    assert (invoke_command(["config", *args.split()]), capsys.readouterr().out) == (code, printed)


def test_set_and_unset_report_shadowing_tier(config_sandbox):
    edit.set_value(get_system_config_file(Formats()), "agent.workers", "kimi")
    result = config_sandbox.run_fab("config", "set", "agent.workers", "codex")
    assert result.stdout == f"Set agent.workers in {config_sandbox.root / CONFIG}\n"
    assert result.stderr.startswith("fab: warning: agent.workers is shadowed by system ")
    assert config_sandbox.get_output("config", "unset", "agent.workers").startswith(
        "Unset agent.workers in "
    )
    second_output = config_sandbox.get_output("config", "unset", "agent.workers")
    assert second_output.endswith("use: fab config unset agent.workers --system")


def test_edits_preserve_bom_and_line_endings(config_sandbox, config_file):
    saved = "\ufeff# Café\r\nrun:\r\n  jobs: 2  # few\r\n"
    config_sandbox.write_file(CONFIG, saved).chmod(0o640)
    assert edit.set_from_text(config_file, "run.jobs", "8")
    assert not edit.set_from_text(config_file, "run.jobs", "8")
    assert config_sandbox.read_file(CONFIG) == saved.replace("2", "8")
    assert config_file.path.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(config_file.path.parent)) == ["config.yaml", "constitution.md"]


def test_set_keeps_generated_section_that_lists_same_keys(config_sandbox, config_file):
    fence = "\n# >>> fab reference (kit 2.1.0) >>>\n# Other words.\n# <<< end fab reference <<<\n"
    config_sandbox.write_file(CONFIG, "agent:\n  workers: kimi\n" + fence)
    edit.set_value(config_file, "agent.session", "agy")
    assert config_sandbox.read_file(CONFIG) == "agent:\n  workers: kimi\n  session: agy\n" + fence


def test_set_and_show_warn_of_a_provider_that_does_not_exist(config_sandbox):
    for args in (("set", "providers.kimi.fallback", "codx"), ("show",)):
        warning = config_sandbox.run_fab("config", *args).stderr
        assert 'config.yaml:5: unknown provider "codx"' in warning
        assert warning.endswith('did you mean "codex"?\n')


def test_unset_removes_any_value_and_relists_key_in_generated_section(config_sandbox, config_file):
    config_sandbox.write_file(CONFIG, "dispatch:\n  mode: [wrong]\n")
    edit.upgrade_config_file(config_file)
    assert "# dispatch:" not in config_sandbox.read_file(CONFIG)
    assert edit.unset_value(config_file, "dispatch.mode")
    assert "# dispatch:" in config_sandbox.read_file(CONFIG)
    assert not edit.upgrade_config_file(config_file, check=True).is_changed


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("project.name", "1e10", "1e10"),
        ("project.name", "'a: #b'", "a: #b"),
        ("stage_hooks.apply.pre", "true", "true"),
        ("providers.123.headless_command", 'a -m {model} "$(cat)"', 'a -m {model} "$(cat)"'),
        ("dispatch.reap_done", "false", False),
        ("run.stall", "0", 0),
    ],
)
def test_set_stores_value_with_type_of_key(config_file, key, text, value):
    edit.set_from_text(config_file, key, text)
    stored = yaml.load_file(config_file.path)
    for name in key.split("."):
        stored = stored[name]
    assert (stored, type(stored)) == (value, type(value))


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        *(("agent.workers", empty, "fab config unset") for empty in ("", " ", "''", "null")),
        ("agent.workers", "a # b", "comment"),
        ("agent.workers", "a\nb", "single-line"),
        ("agent.workers", "[a]", "single-line"),
        ("agent.workers", "*a", "not a YAML scalar"),
        ("agent.workers", "\udcff", "UTF-8"),
        ("stage_hooks.apply.pre", "! grep TODO", "put it in quotes"),
        ("agent", "a", "collection-valued"),
        ("source_paths", "[]", "fab config unset"),
        ("source_paths", "[a", "not a YAML list"),
        ("source_paths", "[a, {b: c}]", "one argument for each item"),
        ("source_paths", "[a] # b", "not a YAML list"),
        ("agent.worker", "a", r'fab config explain.*mean "agent.workers"'),
        ("dispatch.mode", "pain", 'did you mean "pane"'),
        ("dispatch.column_width", "200", "1 to 99"),
        ("run.jobs", "1.5", "whole number"),
    ],
)
def test_set_refuses_and_writes_nothing(config_sandbox, config_file, key, text, message):
    before = config_sandbox.read_file(CONFIG)
    with pytest.raises(FabError, match=message):
        edit.set_from_text(config_file, key, text)
    assert config_sandbox.read_file(CONFIG) == before


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["make test"], ["make test"]),
        (["echo a: b # c", "[x]", "true"], ["echo a: b # c", "[x]", "true"]),
        (['[make lint, "a, b", 1.10, true]'], ["make lint", "a, b", "1.10", "true"]),
        (["[ -f a ]"], ["[ -f a ]"]),
    ],
)
def test_set_replaces_a_list(config_sandbox, config_file, arguments, expected):
    edit.set_from_text(config_file, "run.verify", "old", "items")
    config_sandbox.run_fab("config", "set", "run.verify", *arguments)
    assert config_sandbox.get_json("config", "show", "run.verify") == expected


def test_system_file_rejects_project_key(config_sandbox):
    with pytest.raises(FabError, match="project scope"):
        edit.set_value(get_system_config_file(Formats()), "run.setup", "x")
    assert not get_system_config_file(Formats()).path.exists()


def test_concurrent_sets_are_all_kept(config_sandbox, config_file):
    children = [
        config_sandbox.spawn("fab", "config", "set", f"hosts.h{n}.slots", n + 1) for n in range(8)
    ]
    assert [child.wait() for child in children] == [0] * 8
    assert yaml.load_file(config_file.path)["hosts"] == {
        f"h{n}": {"slots": n + 1} for n in range(8)
    }


def test_init_previews_refuses_and_forces(config_sandbox, config_file):
    initial_values = (
        "config",
        "init",
        "--name",
        "a: b",
        "--source-path",
        "x/",
        "--source-path",
        "y/",
    )
    before = config_sandbox.read_file(CONFIG)
    preview = config_sandbox.run_fab(*initial_values, "--print", "--force").stdout
    assert str(config_file.path) in config_sandbox.run_fab(*initial_values, code=1).stderr
    assert config_sandbox.read_file(CONFIG) == before
    config_sandbox.run_fab(*initial_values, "--force")
    assert config_sandbox.read_file(CONFIG) == preview
    assert yaml.load_document(preview, "") == {
        "project": {"name": "a: b"},
        "source_paths": ["x/", "y/"],
    }
    assert not edit.upgrade_config_file(config_file, check=True).is_changed


def test_the_system_scaffold_sets_nothing(config_sandbox):
    config_sandbox.run_fab("config", "init", "--system", cwd=config_sandbox.home)
    system_file = get_system_config_file(get_formats(None))
    assert yaml.load_file(system_file.path) == {}
    assert not edit.upgrade_config_file(system_file, check=True).is_changed


def test_check_reports_what_upgrade_then_does(config_sandbox):
    config_sandbox.write_config(retired=1)
    before = config_sandbox.read_file(CONFIG)
    expected_message = (
        '\n  - parked removed field "retired" below the fence (delete when done)\nsystem: '
    )
    assert expected_message in config_sandbox.get_output(
        "config", "upgrade", "--all", "--check", code=1
    )
    assert (config_sandbox.read_file(CONFIG), list(config_sandbox.home.iterdir())) == (before, [])
    assert expected_message in config_sandbox.get_output("config", "upgrade", "--all")
    assert (
        config_sandbox.get_output("config", "upgrade", "--all", "--check").count(
            "already up to date"
        )
        == 2
    )


@pytest.mark.peer
def test_keys_survive_alternating_upgrades_with_fab_kit(config_sandbox, config_file):
    config_sandbox.write_file(
        CONFIG, "run:\n  verify: [make test]\nguard:\n  protect_source: true\nold: 1\n"
    )
    edit.upgrade_config_file(config_file)
    initial_output = config_sandbox.get_output("config", "show")
    config_sandbox.run(PEER, "config", "upgrade")
    assert "run" not in yaml.load_file(config_file.path)
    assert config_sandbox.get_output("config", "show") == initial_output
    edit.upgrade_config_file(config_file)
    config_sandbox.run(PEER, "config", "upgrade")
    assert yaml.load_file(config_file.path).keys() == {"run", "guard"}
    assert (
        config_sandbox.read_file(CONFIG).count("old: 1")
        == config_sandbox.read_file(CONFIG).count(">>> fab reference")
        == 1
    )


@pytest.mark.peer
def test_fab_kit_system_scaffold_is_fully_converted(config_sandbox):
    config_sandbox.run(PEER, "config", "init", "--system")
    edit.upgrade_config_file(get_system_config_file(Formats()))
    assert get_system_config_file(Formats()).path.read_text() == edit.render_initial_config(
        get_system_config_file(Formats())
    )
