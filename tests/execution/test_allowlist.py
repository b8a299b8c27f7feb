import pytest
from hypothesis import given
from hypothesis import strategies as st

from fab.config.docs_roots import DocsRoot
from fab.execution.allowlist import Allowlist
from fab.formats import get_formats
from fab.stage import STAGES, Stage

NAME = "260101-ab12-add-thing"
OWN = f"fab/changes/{NAME}"
AUTHORS = {Stage.APPLY, Stage.REVIEW_PR}


@pytest.mark.parametrize(
    ("path", "expected_stages"),
    [
        ("src/a.py", AUTHORS),
        ("docs/conf.py", AUTHORS),
        ("docs/requirements.txt", AUTHORS),
        ("CLAUDE.md", AUTHORS),
        ("../sibling/README.md", {*AUTHORS, Stage.HYDRATE}),
        ("docs/memory/core/topic.md", {*AUTHORS, Stage.HYDRATE}),
        ("docs/memory/core/index.md", {*AUTHORS, Stage.HYDRATE, Stage.SHIP}),
        ("docs/specs/api/index.md", {*AUTHORS, Stage.HYDRATE, Stage.SHIP}),
        ("docs/specs/api/log.md", {*AUTHORS, Stage.HYDRATE}),
        (f"{OWN}/plan.md", {*AUTHORS, Stage.REVIEW}),
        (f"{OWN}/intake.md", set()),
        (f"{OWN}/mockup.png", set()),
        ("fab/project/context.md", AUTHORS),
        ("fab/project/code-review.md", set()),
        ("fab/changes/260101-cd34-other/plan.md", set()),
    ],
)
def test_stages_that_may_write_path(path, expected_stages):
    intake = "Update `fab/project/context.md`."
    roots = [
        DocsRoot(get_formats(None), "docs/memory", log=True),
        DocsRoot(get_formats(None), "docs/specs"),
    ]
    allowlists = {
        stage: Allowlist(stage, NAME, {"mockup.png"}, intake, docs_roots=roots)
        for stage in STAGES[1:]
    }
    assert {stage for stage, each in allowlists.items() if each.allows(path)} == expected_stages


@given(st.lists(st.sampled_from(["docs", "fab", "memory", "src", "x.md"]), max_size=4))
def test_no_stage_after_apply_may_write_code(directories):
    path = "/".join([*directories, "module.py"])
    stages = (Stage.REVIEW, Stage.HYDRATE, Stage.SHIP)
    assert not any(Allowlist(stage, NAME, intake=path).allows(path) for stage in stages)
