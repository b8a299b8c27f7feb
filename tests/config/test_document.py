import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.config import generated_section
from fab.config.document import ConfigDocument
from fab.config.nested_dict import build_nested, merge_nested, remove_nested
from supervisor.errors import FabError
from supervisor.storage import yaml

GENERATED_SECTION = (
    "# >>> fab reference (kit 2.1.0) >>> ---\n# old words\n# <<< end fab reference <<< ---\n"
)
PARKED = "\n# removed in an earlier release (parked by fab config upgrade — delete when done):\n"


def parse_document(text, system=False):
    return ConfigDocument.from_text(text, "config.yaml", system=system)


def upgrade_text(text, system=False):
    document = parse_document(text, system)
    document.migrate_keys()
    return document.render_text("9.9.9")


def get_user_text(text):
    return text.partition("\n# >>> fab reference (kit 9.9.9)")[0]


def test_upgrade_moves_user_text_above_generated_section():
    user_text = "# Mine.\nproject:\n  name: 'x'   # why\n\n\ndispatch: {mode: native}\n"
    text = upgrade_text(f"{user_text}\n{GENERATED_SECTION}# Below.\ntest_paths: [t]\n")
    assert get_user_text(text) == f"{user_text}# Below.\ntest_paths: [t]\n"
    assert "old words" not in text
    assert "# stage_hooks:" in text
    assert "# dispatch:" not in text


def test_lines_uncommented_in_generated_section_are_kept():
    text = upgrade_text(GENERATED_SECTION.replace("# old words", "run:\n#   jobs: 4\n  stall: 9"))
    assert get_user_text(text) == "run:\n  stall: 9\n"


def test_unterminated_generated_section_loses_no_text():
    assert get_user_text(upgrade_text("# >>> fab reference (kit 1) >>>\n# Mine.\n")) == "# Mine.\n"


def test_an_unknown_section_is_parked_once_and_whole():
    old = "# About it.\ndispach:\n  mode: pane  # why\n\n  x: 1\n\n# Next.\nrun: {jobs: 2}\n"
    document = parse_document(old)
    document.migrate_keys()
    text = document.render_text("9.9.9")
    assert text.endswith(f"{PARKED}#   dispach:\n#     mode: pane  # why\n#   \n#     x: 1\n")
    assert get_user_text(text) == "# About it.\n\n# Next.\nrun: {jobs: 2}\n"
    assert 'did you mean "dispatch"' in document.messages[0]
    assert upgrade_text(text) == text


@pytest.mark.parametrize(
    "text", ["base: &b {jobs: 2}\nrun: *b\n", '{"old": 1, "run": {"jobs": 2}}\n']
)
def test_section_with_referenced_anchor_is_not_parked(text):
    assert get_user_text(upgrade_text(text)) == text


def test_section_parked_by_fab_kit_is_restored_with_quoted_key():
    text = upgrade_text(
        f"{GENERATED_SECTION}{PARKED}#   old: 1\n"
        f"{PARKED}#   run:\n#     jobs: 2  # why\n#\n#     stall: 3\n"
    )
    assert get_user_text(text) == '"run":\n  jobs: 2  # why\n\n  stall: 3\n'
    assert text.endswith(f"---\n{PARKED}#   old: 1\n")


def test_user_values_override_parked_values_and_newer_override_older(load_test_config):
    text = (
        f"run:\n  jobs: 1\n{GENERATED_SECTION}{PARKED}#   run: {{jobs: 2, stall: 2, verify: [v]}}\n"
        f"{PARKED}#   run: {{stall: 3}}\n"
    )
    before = load_test_config(text)
    assert [before.get(f"run.{key}") for key in ("jobs", "stall", "verify")] == [1, 3, ["v"]]
    assert 'config.yaml:11: "run" was parked' in before.warnings[0]
    after = load_test_config(upgrade_text(text))
    assert (after.get_by_path(), after.warnings) == (before.get_by_path(), ())


def test_deprecated_keys_are_renamed_unless_both_names_are_set():
    old = "agent:\n  tiers: {fast: {model: m}}  # why\nproviders:\n  p:\n    session_command: a\n"
    both = "    dispatch_command: b\n    headless_command: c\n"
    new = old.replace("tiers", "profiles").replace("session_", "interactive_")
    assert get_user_text(upgrade_text(old + both)) == new + both


def test_the_old_system_scaffold_is_dropped_and_the_users_lines_stay():
    section_comment = (
        "# agent.session / agent.workers — who does\n# the work. [both]\n"
        "# Settable machine-wide: one\n#                        two\n"
        "# Full prose: fab config explain agent.session\n"
    )
    text = upgrade_text(
        "# ~/.fab-kit/config.yaml — header\n" + "# more\n" * 9 + f"\n# Mine.\n{section_comment}"
        "agent:\n#   session: claude\n# Cheaper.\n  workers: codex\n\n"
        f"{section_comment}# dispatch:\n#   mode: native\n",
        system=True,
    )
    assert get_user_text(text) == "# Mine.\nagent:\n# Cheaper.\n  workers: codex\n"
    assert "#   session: claude" in text
    assert "#   workers: claude" not in text
    assert "stage_hooks" not in text


def test_sibling_in_flow_mapping_keeps_its_format():
    document = parse_document("agent: {profiles: {fast: {model: 4.10}}}\n")
    document.set_value(("agent", "workers"), "codex")
    assert document.user_text == "agent: {profiles: {fast: {model: 4.10}}, workers: codex}\n"


def test_edit_that_would_affect_an_alias_is_rejected():
    document = parse_document("providers:\n  a: &a\n    native: true\n  b: *a\n")
    with pytest.raises(FabError, match="edit it by hand"):
        document.set_value(("providers", "a", "native"), False)


def test_file_with_too_many_unknown_keys_is_rejected():
    with pytest.raises(FabError, match="over 100 sections"):
        upgrade_text("".join(f"key{number}: 1\n" for number in range(5000)))


SECTIONS = [
    "project:\n  name: shop  # note 1\n",
    "# note 2\nagent:\n    workers: 'kimi'\n    profiles:\n        fast: {model: m}\n",
    "run:\n  setup: |\n    # note 3\n    make\n\n  verify:\n  - make test\n",
    "\ndispatch:\n",
    "retired:\n  - a\n",
    GENERATED_SECTION,
    f"{PARKED}#   gone: 1\n\n",
    "\n# note 4\n",
]
FILES = st.lists(st.sampled_from(SECTIONS), unique=True).map("".join)
PATHS = st.sampled_from(
    [
        "project.description",
        "agent.workers",
        "agent.profiles.fast.effort",
        "run.notify",
        "dispatch.mode",
        "providers.true.profiles.doing.model",
    ]
).map(lambda key: tuple(key.split(".")))
VALUES = st.text(st.characters(exclude_categories=["Cs"]), min_size=1) | st.sampled_from(
    ["a: b", "# no", "1e10", "null", "'", "{model}", "two\nlines\n", True, 7]
)


@given(FILES, st.lists(st.tuples(PATHS, st.none() | VALUES), max_size=4))
def test_edits_change_their_key_and_nothing_else(text, edits):
    expected = yaml.load_mapping(text, "")
    marker_lines = [line for line in text.splitlines() if "# note" in line or "gone" in line]
    for path, value in edits:
        document = parse_document(text)
        if value is None:
            document.unset_value(path)
            expected = remove_nested(expected, path)
        else:
            document.set_value(path, value)
            expected = merge_nested(expected, build_nested(path, value))
        text = document.render_text("9.9.9")
    assert yaml.load_mapping(text, "") == expected
    assert set(marker_lines) <= set(text.splitlines())


@given(FILES, PATHS, VALUES)
def test_setting_a_key_touches_at_most_one_old_line(text, path, value):
    document = parse_document(text)
    before = document.user_text.split("\n")
    document.set_value(path, value)
    assert (
        sum(line[0] == "-" for line in difflib.ndiff(before, document.user_text.split("\n"))) <= 1
    )


@given(FILES, st.booleans())
def test_upgrade_is_idempotent_and_lossless(text, system):
    upgraded_text = upgrade_text(text, system)
    assert upgrade_text(upgraded_text, system) == upgraded_text
    values = yaml.load_mapping(text, "")
    assert yaml.load_mapping(upgraded_text, "") == remove_nested(values, ["retired"])
    assert ("retired" in values) == (
        generated_section.format_parked_key("retired:\n  - a\n") in upgraded_text
    )
    assert upgraded_text.count("# note") == text.count("# note")
