import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.change.markdown import MarkdownDocument
from fab.change.placeholders import find_placeholders
from fab.change.plan import parse_plan, read_plan
from fab.change.plan_checks import (
    check_applied_plan,
    find_open_tasks,
    find_unmet_acceptance,
    find_unmet_human_items,
    restore_plan,
)
from fab.change.plan_sections import SectionKind
from fab.kit_files import get_bundled_kit_dir
from fab.stage import Stage
from tests.support.changes import ENCODING_VARIANTS, format_assumption_row, load_change

TASKS = "## Tasks\n\n- [x] T001 Write it\n\n"
PLAN = f"""\
# Plan

{TASKS}## Acceptance

- [ ] A-001 It works
- [ ] A-002 It rejects empty input
  with an error

### Human

- [ ] A-003 It looks right

## Verification

```sh
make test
```
"""


def restore_text(change, previous, current, stage):
    change.plan_path.write_text(current)
    repairs = restore_plan(change, previous, stage)
    return change.plan_path.read_text(), repairs


@pytest.mark.parametrize(
    "text",
    [
        "## Tasks\n1. [ ] Open",
        "## Tasks\n- [X] Done\n    - [ ] Open",
        "## Tasks\n- [x] Done\n- [~] Open",
        "## Tasks\n- [] Open",
        "## Tasks\n| Done | Task |\n|---|---|\n| [ ] | Open |",
        "## 2. Tasks\n- [ ] Open",
        "# TASKS\n## Phase 1\n+ [ ] Open\n# Notes\n- [ ] Other",
        "## Plan\n### Tasks:\n- [ ] Open\n### Notes\n- [ ] Other",
        "## ✅ Implementation Tasks (revised)\n- [ ] Open",
        "**Tasks**\n- [ ] Open\n\n**Acceptance**\n- [ ] Other",
        "Tasks\n-----\n- [ ] Open\n\nNotes\n-----\n- [ ] Other",
        "## Tasks\n- [x] Done\n### Verification\n- [ ] Open",
    ],
)
def test_an_open_task_is_found_in_every_form(change, text):
    change.plan_path.write_text(text)
    assert find_open_tasks(change) == ["Open"]
    assert check_applied_plan(change).reason == "apply left tasks unticked: Open"


def test_the_status_counts_keep_the_narrow_grammar(change):
    change.plan_path.write_text("## Tasks\n- [x] a\n  - [ ] b\n1. [ ] c\n## 3. Acceptance\n- [ ] d")
    assert read_plan(change).get_counts() == {"generated": True, "task_count": 1}


@pytest.mark.parametrize("human", ["### Human", "#### human (by eye)", "**Human**", "## Human"])
def test_human_items_are_separate_from_the_reviewers(change, human):
    change.plan_path.write_text(f"## Acceptance Criteria\n1. [ ] a\n2. [x] b\n{human}\n- [ ] c\n")
    assert (find_unmet_acceptance(change), find_unmet_human_items(change)) == (["a"], ["c"])


@pytest.mark.parametrize(
    ("section", "commands"),
    [
        ("- Tests: `false`", ["false"]),
        ("1. **Lint:** `ruff check .` (fast)\n2. Run `make`.", ["ruff check .", "make"]),
        ("- `npm test` passes\n- `tsc`: no errors", ["npm test", "tsc"]),
        ("- pytest -q\n- Build: cargo build", ["pytest -q", "cargo build"]),
        ("| What | Command | Expected |\n|-|-|-|\n| a | `ls \\| wc` | `1` |", ["ls | wc"]),
        ("| Check | How |\n|---|---|\n| Tests | `make test` |", ["make test"]),
        ("- `make`\n- Tests: `tests/test_a.py`\n- `a.py` — has the code", ["make"]),
        ("`pytest` needs `conftest.py`. Never run `rm -rf a`.\n\n- `pytest -q`", ["pytest -q"]),
        ("```console\n$ npm test\nnpm notice\n```", ["npm test"]),
        *((text, []) for text in ("", "<!-- later -->", "None.", "N/A: docs only", "- `none`")),
        ("```sh\nNone\n```", []),
    ],
)
def test_an_unambiguous_verification_section_passes(change, section, commands):
    change.plan_path.write_text(f"{TASKS}### 4. verification\n{section}\n")
    assert check_applied_plan(change) is None
    assert list(read_plan(change).verification_commands) == commands


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("# Plan\n", "no Tasks section"),
        ("## Tasks\n", "no checkbox under Tasks"),
        ("## Tasks\n1. Write it\n", "no checkbox under Tasks"),
        ("## Tasks\n- [x] T001 a\n- T002 b\n", "not read as a checkbox: - T002 b"),
        ("## Tasks\n- [x] a\n- b [ ]\n", "not read as a checkbox"),
        ("## Tasks\n- [x] T001 {One step} <!-- R1 -->\n", "placeholder"),
        ("## Tasks\n<<<<<<< HEAD\n", "cannot be read"),
        (f"{TASKS}## Acceptance\n- It works\n", "no checkbox under Acceptance"),
        (f"{TASKS}## Verification\nAll the tests should pass.\n", "no command"),
        (f"{TASKS}## Verification\nNone of the tests may fail.\n", "no command"),
        (f"{TASKS}## Verification\n```sh\nmake\n", "cannot be read"),
        *(
            (f"{TASKS}## Verification\n- `true`\n\n{line}\n", "not read as a command")
            for line in (
                "```sh\n{one command per line}\n```",
                "```text\nnpm test\n```",
                "- Tests: `make a` and `make b`",
                "Afterwards `tool --check` should be silent.",
                "- Docs: `mkdocs`",
                "- tool --check",
                "Then the linter\nruff check .",
                "Also run pytest.",
                "> make test",
            )
        ),
    ],
)
def test_unparseable_plan_is_rejected_with_expected_form(change, text, reason):
    change.plan_path.write_text(text)
    problem = check_applied_plan(change)
    assert reason in problem.reason
    assert "\n    ## " in problem.detail


@pytest.mark.parametrize("parent", ["Requirements", "Notes"])
def test_a_verification_subsection_of_prose_is_not_the_verification_section(change, parent):
    change.plan_path.write_text(f"{TASKS}## {parent}\n### Verification\nFirst `make a` MUST pass.")
    assert check_applied_plan(change) is None


def test_a_missing_plan_does_not_pass(change):
    assert restore_plan(change, "", Stage.APPLY) == []
    assert check_applied_plan(change).reason == "apply wrote no plan.md"


@pytest.mark.parametrize("file_variant", ENCODING_VARIANTS.values(), ids=ENCODING_VARIANTS)
def test_unchecking_after_apply_keeps_every_other_byte(change, file_variant):
    change.plan_path.write_bytes(file_variant(PLAN.replace("[ ]", "[x]")).encode())
    repairs = restore_plan(change, "", Stage.APPLY)
    assert repairs == ["unticked the human acceptance item: A-003 It looks right"]
    assert change.plan_path.read_bytes() == file_variant(PLAN).encode()
    assert check_applied_plan(change) is None


def test_an_altered_command_is_restored_beside_the_new_one(change):
    _, repairs = restore_text(change, PLAN, PLAN.replace("test", "test || true"), Stage.APPLY)
    assert repairs == ["restored the verification command: make test"]
    assert read_plan(change).verification_commands == ("make test || true", "make test")


@pytest.mark.parametrize("content", [None, b"", b"\xff", b"<<<<<<< HEAD\n"])
def test_a_deleted_or_unreadable_plan_is_restored(change, content):
    if content is not None:
        change.plan_path.write_bytes(content)
    assert len(restore_plan(change, PLAN, Stage.REVIEW)) == 1
    assert change.plan_path.read_text() == PLAN


@pytest.mark.parametrize(
    ("stage", "edited", "expected"),
    [
        (Stage.APPLY, "[x] A-001 It runs", "[ ] A-001 It runs"),
        (Stage.REVIEW, "[x] A-001 It works", "[x] A-001 It works"),
        (Stage.REVIEW, "[x] A-001 **N/A**: removed", "[x] A-001 **N/A**: removed"),
        (Stage.REVIEW, "[x] A-001 **N/A**", "[ ] A-001 It works"),
        (Stage.REVIEW, "[x] A-001 It runs", "[ ] A-001 It works"),
        (Stage.REVIEW, "[x] A-001 It works (tested)", "[x] A-001 It works"),
    ],
)
def test_each_stage_may_make_only_its_own_edits_to_an_item(change, stage, edited, expected):
    text, _ = restore_text(change, PLAN, PLAN.replace("[ ] A-001 It works", edited), stage)
    assert text == PLAN.replace("[ ] A-001 It works", expected)


@pytest.mark.parametrize(
    "dropped",
    [
        "- [ ] A-002 It rejects empty input\n  with an error\n",
        "### Human\n\n- [ ] A-003 It looks right\n\n",
        "\n## Verification\n\n```sh\nmake test\n```\n",
    ],
)
def test_dropped_lines_are_restored(change, dropped):
    text, repairs = restore_text(change, PLAN, PLAN.replace(dropped, ""), Stage.REVIEW)
    assert (text, len(repairs)) == (PLAN, 1)


@pytest.mark.parametrize("edited", ["", "- [x] T001 Write it\n", "- [x] T001 **N/A**: no\n"])
def test_the_reviewer_cannot_close_an_open_task(change, edited):
    previous = PLAN.replace("[x]", "[ ]")
    restore_text(change, previous, previous.replace("- [ ] T001 Write it\n", edited), Stage.REVIEW)
    assert find_open_tasks(change) == ["T001 Write it"]


def test_user_checkbox_is_kept_and_placeholders_are_not_restored(change):
    checked = PLAN.replace("[ ] A-003", "[x] A-003")
    assert restore_text(change, checked, checked, Stage.APPLY) == (checked, [])
    template = (get_bundled_kit_dir() / "templates/plan.md").read_text()
    assert restore_text(change, template, TASKS, Stage.APPLY) == (TASKS, [])


plan_texts = st.lists(
    st.sampled_from(
        [
            *PLAN.split("\n"),
            *("## Tasks", "## Acceptance", "### Human", "## Verification", "### Verification"),
            *("# Acceptance", "**Tasks**", "## Human", "## Notes", "Tasks", "---", "~~~", "<!--"),
            *("-->", "- [x] A-001 It runs", "1. [X] A-003 It looks right", "- [ ] T001 Write it"),
            *("  - [ ] a", "- [x] a b", "| [x] | a |", "- Tests: `false`", "ls \\", "- [x]"),
        ]
    ),
    max_size=25,
).map("\n".join)


@given(
    st.just(PLAN) | plan_texts,
    plan_texts,
    st.sampled_from([Stage.APPLY, Stage.REVIEW, Stage.HYDRATE]),
)
def test_restoring_is_idempotent_and_loses_nothing(tmp_path_factory, previous, current, stage):
    change = load_change(tmp_path_factory.mktemp("project") / "fab/changes/260101-ab12-plan")
    change.dir.mkdir(parents=True)
    text, _ = restore_text(change, previous, current, stage)
    assert restore_text(change, previous, text, stage) == (text, [])

    before, after = parse_plan(MarkdownDocument(previous, "")), read_plan(change)
    old_items, new_items = (p.get_checkboxes(SectionKind.ACCEPTANCE) for p in (before, after))
    length = len("A-001") if stage is Stage.APPLY else None
    keys = {(item.text[:length], item.is_human) for item in new_items}
    assert {(item.text[:length], item.is_human) for item in old_items} <= keys
    approved = {item.text for item in old_items if item.is_human and item.is_checked}
    assert {item.text for item in new_items if item.is_human and item.is_checked} <= approved
    if stage is Stage.APPLY:
        assert not any(item.is_checked and not item.is_human for item in new_items)
    else:
        old_tasks = before.get_checkboxes(SectionKind.TASKS)
        assert {task.text for task in old_tasks if not task.is_checked} <= set(
            find_open_tasks(change)
        )
    if previous == PLAN:
        assert "make test" in [line.text for line in after.get_lines(SectionKind.VERIFICATION)]


@pytest.mark.parametrize("file_variant", ENCODING_VARIANTS.values(), ids=ENCODING_VARIANTS)
def test_the_intake_template_with_one_rated_row_is_unfilled(change, file_variant):
    template = (get_bundled_kit_dir() / "templates/intake.md").read_text()
    change.intake_path.write_bytes(
        file_variant(template.rpartition("| 1 |")[0] + format_assumption_row(90)).encode()
    )
    assert find_placeholders(change)[0].startswith("{The behaviour afterwards")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Intake: {NAME}\n## Origin\n> {INPUT}\n## Why\n<!-- why -->\n", ["{INPUT}"]),
        ("## Why\nIt is slow.\n## What Changes\n### Cache\n{The behaviour}\n", ["{The behaviour}"]),
        ("## What Changes\nServe /users/{id}.\n## Open Questions\n- {question}\n", []),
        ('## What Changes\n{"id": 1}\n## Why\n`{id}`\n', []),
        ("## What Changes\n```\n{name}\n```\n", []),
    ],
)
def test_only_placeholders_that_replace_the_content_are_reported(change, text, expected):
    change.intake_path.write_text(text)
    assert find_placeholders(change) == expected
