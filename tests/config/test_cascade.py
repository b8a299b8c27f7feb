import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.config.registry import FIELDS, TOP_LEVEL_FIELDS
from fab.config.validation import InvalidValue, ValidatedTier, convert_value
from supervisor.errors import FabError


def test_highest_tier_takes_precedence_for_each_leaf(load_test_config):
    os.environ |= {"FAB_DISPATCH_MODE": "pane", "FAB_HOSTS": "{box: {slots: 9}}"}
    config = load_test_config(
        "dispatch: {mode: headless, min_cols: 1, min_rows: 2}\nhosts: {box: {ssh: b, env: [A, B]}}",
        "dispatch: {mode: native, min_cols: 3}\nhosts: {box: {env: [C], slots: 1}}",
    )
    assert config.get("dispatch") == {
        "mode": "pane",
        "column_width": 45,
        "min_cols": 3,
        "min_rows": 2,
        "reap_done": True,
    }
    assert config.get("hosts") == {"box": {"ssh": "b", "env": ["C"], "slots": 9}}
    assert config.get("stage_hooks.apply.pre") is None
    assert not config.warnings


@pytest.mark.parametrize("empty", ["null", '""', "[]", "{}"])
def test_an_empty_value_falls_through(load_test_config, empty):
    os.environ["FAB_AGENT_WORKERS"] = empty
    config = load_test_config(
        "agent: {workers: codex}", f"agent: {{workers: {empty}}}\nrun: {empty}"
    )
    assert (config.get("agent.workers"), config.warnings) == ("codex", ())


def test_providers_and_roles_are_named_in_any_letter_case(load_test_config):
    config = load_test_config(
        "agent: {workers: Codex, session: myagent}\nrun: {reviewers: [CLAUDE, Strong, Other]}",
        "providers: {MyAgent: {headless_command: Codex, fallback: Gemini}}",
    )
    assert (config.get("agent.workers"), config.get("agent.session")) == ("codex", "MyAgent")
    assert config.get("run.reviewers") == ["claude", "strong", "Other"]
    assert config.get("providers.MyAgent") == {"headless_command": "Codex", "fallback": "gemini"}


@pytest.mark.parametrize("line", ["\xa0\xa0verify: [a]", "  verify:\xa0[a]", "  -\xa0a"])
def test_no_break_space_in_place_of_a_separator_is_an_error(load_test_config, line):
    with pytest.raises(FabError, match=r"config\.yaml:2: has a no-break space"):
        load_test_config(f"run:\n{line}\n")
    assert load_test_config("project: {name: a\xa0b}").get("project.name") == "a\xa0b"


def test_false_and_zero_are_values(load_test_config):
    config = load_test_config("run: {timeout: 5}", "run: {timeout: 0, metrics: false}")
    assert (config.get("run.timeout"), config.get("run.metrics")) == (0, False)


def test_only_the_project_sets_keys_of_project_scope(load_test_config):
    os.environ["FAB_RUN_SETUP"] = "evil"
    config = load_test_config("", "source_paths: [x]\nrun:\n  jobs: 2\n  verify: [y]\n")
    assert [config.get(key) for key in ("source_paths", "run.setup", "run.verify")] == [None] * 3
    assert config.get("run.jobs") == 2
    assert len(config.warnings) == 3
    assert ".fab-kit/config.yaml:4: run.verify is ignored" in config.warnings[2]


@pytest.mark.parametrize("text", ["  ", "# note", "a\n---\nb", "[open", "[a]", "2026-01-01"])
def test_malformed_variable_warns_and_is_ignored(load_test_config, text):
    os.environ["FAB_AGENT_WORKERS"] = text
    config = load_test_config("agent: {workers: codex}")
    assert config.get("agent.workers") == "codex"
    assert [warning[:18] for warning in config.warnings] == ["$FAB_AGENT_WORKERS"]


def test_a_broken_system_file_warns_and_a_broken_project_file_fails(load_test_config):
    broken = "run:\n<<<<<<< HEAD\n  jobs: 1\n=======\n"
    assert "config.yaml:2: holds merge-conflict markers" in load_test_config("", broken).warnings[0]
    with pytest.raises(FabError, match=r"project/config\.yaml:2: holds merge-conflict markers"):
        load_test_config(broken)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("dispach: {}", ':1: unknown key "dispach" is ignored; did you mean "dispatch"?'),
        ("run:\n  Jobs: 2", ':2: unknown key "run.Jobs" is ignored; did you mean "run.jobs"?'),
        ("stage_hooks:\n\n  aply: {pre: x}", 'did you mean "stage_hooks.apply"?'),
        ("branch_prefix: x", ':1: unknown key "branch_prefix" is ignored; remove it'),
    ],
)
def test_an_unknown_key_only_warns(load_test_config, text, warning):
    config = load_test_config(text)
    assert config.get_by_path() == load_test_config("").get_by_path()
    assert config.warnings[0].endswith(warning)


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ("dispatch:\n  mode: headles", "dispatch.mode", r':2: invalid dispatch.mode.*"headless"\?'),
        ("run:\n  jobs: 0", "run.jobs", ":2: invalid run.jobs 0: it should be 1 or more"),
        ("run:\n  jobs: four", "run", ":2: invalid run.jobs four: it should be a whole number"),
        ("run:\n  metrics: flase", "run.metrics", 'did you mean "false"'),
        ("run:\n  verify:\n    - echo a: b", "run.verify", ":2: .*quote an item"),
        ("\ndispatch: pane", "dispatch.mode", ":2: invalid dispatch pane"),
        ("agent:\n  tiers:\n    fast: x", "agent.profiles", ":3: invalid agent.tiers.fast"),
    ],
)
def test_invalid_value_fails_only_when_its_key_is_read(load_test_config, text, key, message):
    config = load_test_config(text)
    assert config.get("agent.workers") == "claude"
    with pytest.raises(FabError, match=message):
        config.get(key)


def test_a_mistyped_merge_mode_never_falls_back(load_test_config):
    os.environ["FAB_AUTOPILOT_MERGE_MODE"] = "stacked"
    valid = r"\(valid: cherry-pick-ladder, merge-auto, stacked-prs\)"
    with pytest.raises(FabError, match=f'invalid autopilot.merge_mode "stacked" in config {valid}'):
        load_test_config().get("autopilot.merge_mode")


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("agent: {profiles: {fast: {model: 4.10}}}", "agent.profiles.fast.model", "4.10"),
        ("stage_hooks: {apply: {pre: true}}", "stage_hooks.apply.pre", "true"),
        ("run: {verify: [false, 010]}", "run.verify", ["false", "010"]),
        ("run: {verify: make test}", "run.verify", ["make test"]),
        ("run: {stall: 0.5}", "run.stall", 0.5),
        ("dispatch: {mode: Pane}", "dispatch.mode", "pane"),
        ("dispatch: {reap_done: No}", "dispatch.reap_done", False),
        ("dispatch: {column_width: 100}", "dispatch.column_width", 45),
        ("dispatch: {min_rows: -1}", "dispatch.min_rows", 20),
        ("hosts:\n grid:\n  slurm:\n   time: 4:00:00", "hosts.grid.slurm.time", "4:00:00"),
        ("hosts: {grid: {slurm: {}}}", "hosts", {"grid": {"slurm": {}}}),
        ("\ufeffrun:  \r\n\r\n  jobs: 2\t\r\n", "run.jobs", 2),
    ],
)
def test_lenient_value_forms_are_accepted(load_test_config, text, key, value):
    assert load_test_config(text).get(key) == value


def test_variable_stays_a_string_for_text_field(load_test_config):
    os.environ["FAB_AGENT_PROFILES"] = "fast:\n  model: 1e10"
    assert load_test_config().get("agent.profiles.fast.model") == "1e10"


def test_every_default_and_example_is_valid():
    for row in TOP_LEVEL_FIELDS:
        for value in (row.default, row.example):
            assert value is None or convert_value(value, row, row.path) == value
        assert (row.default, row.example) != (None, None), row.key


NAMES = st.sampled_from(sorted({"", "tiers", "fast", "apply"}.union(*(f.path for f in FIELDS))))
SCALARS = st.sampled_from([None, "", "text", "pane", True, -1, 7, 0.5, float("inf")])
DOCUMENTS = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner))


@given(st.sampled_from(FIELDS), DOCUMENTS)
def test_any_value_is_converted_or_rejected_with_message(field, value):
    converted = convert_value(value, field, field.path) if value not in ("", None) else None
    assert not isinstance(converted, InvalidValue) or field.key in converted.cause
    document = {field.path[0]: value}
    assert (
        ValidatedTier(document, lambda: document, is_user_tier=False).values.keys()
        <= document.keys()
    )
