import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("name", ["config.md", "commands.md", "run-state.md"])
def test_generated_pages_are_current(name):
    page = runpy.run_path(str(DOCS / "generate.py"))["PAGES"][name]()
    assert (DOCS / name).read_text(encoding="utf-8") == page, "run `python docs/generate.py`"
