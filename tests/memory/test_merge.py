from functools import partial

import pytest

from fab.config.docs_roots import DocsRoot
from fab.formats import Formats
from fab.memory import merge
from fab.memory.merge import regenerate_memory_files
from fab.memory.page import parse_page
from fab.project import Project
from supervisor.errors import BadFileError

INDEX, LOG = "docs/memory/d/index.md", "docs/memory/d/log.md"
ROOT = DocsRoot(Formats(), "docs/memory", log=True)
resolve_conflict = partial(merge.resolve_conflict, ROOT)


def format_index_stub(description, title="D"):
    return f'---\ndescription: "{description}"\n---\n# {title}\n'


@pytest.mark.parametrize("is_resolved", [True, False], ids=["resolved", "markers-left"])
def test_a_merge_keeps_both_sides(current_repo, is_resolved):
    project = Project(current_repo.root)
    for side, day in (("ours", "2026-01-01"), ("theirs", "2026-01-02")):
        current_repo.run_git("checkout", "-qb", side, "main")
        current_repo.write_file(
            f"docs/memory/d/{side}.md", f"---\ndescription: About {side}\n---\n"
        )
        current_repo.write_file(INDEX, format_index_stub(f"Said by {side}"))
        current_repo.write_file(LOG, f"## {day}\n- [{side}](/d/{side}.md) — Squashed away (zz99)\n")
        regenerate_memory_files(project)
        current_repo.commit_all()
    current_repo.run_git("checkout", "-q", "ours")
    current_repo.run_git("merge", "theirs", code=1)
    conflicted = current_repo.run_git("diff", "--name-only", "--diff-filter=U").split()
    assert conflicted == [INDEX, LOG, "docs/memory/index.md"]
    for path in conflicted if is_resolved else ():
        sides = [current_repo.run_git("show", f":{stage}:{path}") + "\n" for stage in (2, 3)]
        current_repo.write_file(path, resolve_conflict(path, "", *sides))
    regenerate_memory_files(project)
    assert current_repo.read_file("docs/memory/index.md").endswith(
        "| Said by ours; Said by theirs |\n"
    )
    assert current_repo.read_file(INDEX).endswith(
        "About ours |\n| [theirs](theirs.md) | About theirs |\n"
    )
    assert current_repo.read_file(LOG).endswith(
        "## 2026-01-02\n- [theirs](/d/theirs.md) — Squashed away (zz99)\n\n"
        "## 2026-01-01\n- [ours](/d/ours.md) — Squashed away (zz99)\n"
    )
    assert regenerate_memory_files(project) == []


@pytest.mark.parametrize(
    ("ours", "theirs", "description", "title"),
    [
        (format_index_stub("old"), format_index_stub("new"), "new", "D"),
        (format_index_stub("new"), format_index_stub("old", "Renamed"), "new", "Renamed"),
        (format_index_stub("new"), format_index_stub("newer"), "newer", "D"),
        ("", format_index_stub("old"), "old", "D"),
    ],
)
def test_the_side_that_changed_wins(ours, theirs, description, title):
    merged = parse_page(resolve_conflict(INDEX, format_index_stub("old"), ours, theirs))
    assert (merged.description.text, merged.title) == (description, title)


@pytest.mark.parametrize("body", ["| [a](a.md) | Written only here |", "Written only here."])
def test_user_written_index_is_never_regenerated_unattended(sandbox, body):
    curated = f"# D\n\n{body}\n"
    sandbox.write_file("docs/memory/d/a.md", "")
    sandbox.write_file(INDEX, curated)
    regenerate_memory_files(Project(sandbox.root))
    assert sandbox.read_file(INDEX) == curated
    with pytest.raises(BadFileError, match="by hand"):
        resolve_conflict(INDEX, "", format_index_stub("x"), curated)


def test_which_paths_are_generated():
    generated = ["index.md", "d/index.md", "d/log.md", "d/s/index.md", "d/s/log.md"]
    others = ["log.md", "d/log.seed.md", "d/a.md", "d/s/deep/index.md"]
    assert [
        path for path in generated + others if ROOT.is_generated(f"docs/memory/{path}")
    ] == generated
    assert not ROOT.is_generated("docs/specs/index.md")
