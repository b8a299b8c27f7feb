import pytest

from fab.change.resolve import Change
from fab.change.write_set import (
    OverlapKind,
    OverlapResult,
    WriteSet,
    check_overlap,
    find_paths_outside,
    read_write_set,
)
from fab.config.docs_roots import DocsRoot
from fab.formats import get_formats
from fab.project import Project
from supervisor.errors import BadFileError

A, B = "260101-ab12-one", "260101-cd34-two"


def create_write_set(sandbox, extra="", **documents):
    change_directory = sandbox.add_change(extra=extra)
    for name, text in documents.items():
        sandbox.write_file(change_directory / f"{name}.md", text)
    return read_write_set(Change(Project(sandbox.root), change_directory.name))


def test_exit_codes(repo):
    plans = {"ab12": "- `src/**/*.py`", "cd34": "- src/auth/", "ef56": "- docs/*.md", "gh78": ""}
    for change, bullet in plans.items():
        repo.write_file(repo.add_change(change) / "plan.md", f"## Write Set\n{bullet}\n")
    check_command = ("write-set", "check", "ab12")
    assert repo.get_output(*check_command, "ef56") == "disjoint"
    assert repo.get_output(*check_command, "cd34", code=1) == "overlap: both may write src/auth/.py"
    assert repo.get_json(*check_command, "gh78", code=2)["witness"] == "260101-gh78-add-thing"
    assert "No change matches" in repo.run_fab(*check_command, "zzzz", code=2).stderr


@pytest.mark.parametrize(
    "declaration",
    [
        {"extra": "write_set: [a.py, lib/*.go]\n"},
        {"intake": "---\nwrite_set:\n  - a.py\n  - lib/*.go\n---\nSee `other.py`.\n"},
        {"intake": "---\nwrite_set: a.py\n---\n", "plan": "## Write Set\n* lib/*.go\n"},
        {"plan": "## Write Set\nOnly these:\n- `./a.py`: calls `b.py`\n1. /lib/*.go and so on\n"},
        {"plan": "## Write Set\n- `a.py`, `lib/*.go`\n## Tasks\n- [ ] Read `b.py`\n"},
        {"plan": "## Write Set\n```\n# sources\na.py\n\nlib/*.go\n```\n"},
        {"plan": "\ufeff\r\n---\r\nWrite_Set: [a.py] \r\n---\r\n## WRITE SET \r\n-\tlib/*.go \r\n"},
    ],
)
def test_every_declaration_form_is_read(sandbox, declaration):
    write_set = create_write_set(sandbox, **declaration)
    assert (set(write_set.patterns), write_set.is_declared) == ({"a.py", "lib/*.go"}, True)


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ("\n---\nwrite_set: {a: b}\n---\n", "plan.md:3: `write_set` should be a list"),
        ("---\nwrite_set:\n- **/a\n---\n", "plan.md:3: "),
        ("## Write Set\n- ../other\n", "plan.md:2: .* not a path inside"),
        ("## Write Set\n- `!a.py`\n", "negation"),
        ("## Write Set\n- " + "*a" * 20, "limit"),
        ("## Write Set\n" + "".join(f"- {n}.py\n" for n in range(2001)), "limit"),
    ],
    ids=range(6),
)
def test_malformed_declaration_is_reported(sandbox, plan, cause):
    with pytest.raises(BadFileError, match=cause):
        create_write_set(sandbox, plan=plan)


def test_undeclared_paths_are_those_that_the_documents_name(sandbox):
    sandbox.write_file("Makefile", "")
    write_set = create_write_set(
        sandbox,
        intake="In `src/`, and/or Node.js (see https://example.com/a.html), e.g. `os.path` v1.2.\n"
        "Follow `code-quality.md` and plan.md; run /fab-ff.\n"
        "## Affected Memory\n- `auth/login`: (modify) tokens\n",
        plan="## Tasks\n- [ ] T001 Edit `src/a.py:12`, **lib/b.rs**, `Makefile` and hello.py.\n"
        "- [ ] T002 Fill `assets/` and [the guide](docs/guide.md#top)\n"
        "```\nimport c/d.py\n```\n## Verification\n- `pytest tests/test_a.py`\n",
    )
    assert not write_set.is_declared
    assert write_set.patterns == (
        *("docs/memory/auth/login.md", "src/a.py", "lib/b.rs", "Makefile", "hello.py"),
        *("assets/**", "docs/guide.md"),
    )
    assert find_paths_outside(write_set, ["anything"]) == []


def test_paths_outside_declared_set_are_reported(sandbox):
    sandbox.write_file("v1.0/x", "")
    write_set = create_write_set(
        sandbox, plan="## Write Set\n- v1.0\n- new\n- `app/[id]/*.{ts,css}`\n- `a b.txt`\n"
    )
    covered_paths = [
        "v1.0/y",
        "new",
        "new/a/b",
        "app/[id]/page.ts",
        "a b.txt",
        "docs/memory/a/log.md",
    ]
    others = ["newer", "app/[id]/page.js", "docs/memory/a/topic.md", f"fab/changes/{B}/plan.md"]
    assert (
        find_paths_outside(
            write_set, [*covered_paths, *others, f"{write_set.change_directory}plan.md"]
        )
        == others
    )


@pytest.mark.parametrize(
    ("a", "b", "common_path"),
    [
        (["a.py", "b.py"], ["b.py"], "b.py"),
        (["src/a.py"], ["src/*"], "src/a.py"),
        (["src/a.py", "lib/*"], ["src/*.md", "lib/a/*"], None),
        ([], ["**"], None),
        (["src/*/a.py"], ["src/b/*"], "src/b/a.py"),
        (["docs/memory/index.md", "docs/memory/a/log.md"], ["docs/**"], None),
        (["docs/memory/*/*"], ["**/index.md"], None),
        (["docs/memory/a/index*"], ["**/*.md"], "docs/memory/a/indexx.md"),
        ([f"fab/changes/{A}/**", f"fab/changes/{B}/plan.md"], ["fab/**"], None),
    ],
)
def test_overlap_is_symmetric(a, b, common_path):
    roots = (DocsRoot(get_formats(None), "docs/memory", log=True),)
    one, other = WriteSet(A, tuple(a), True, roots), WriteSet(B, tuple(b), True, roots)
    expected = (
        OverlapResult(OverlapKind.OVERLAP, common_path)
        if common_path
        else OverlapResult(OverlapKind.DISJOINT)
    )
    assert check_overlap(one, other) == check_overlap(other, one) == expected


def test_indexes_of_every_configured_root_are_exempt(sandbox):
    sandbox.create_project(git=False)
    sandbox.write_file("fab/project/config.yaml", "docs_index: {roots: [{path: docs/specs}]}\n")
    write_set = create_write_set(sandbox, plan="## Write Set\n- `src/a.py`\n")
    paths = ["docs/specs/index.md", "docs/specs/a/b/c/index.md", "docs/specs/a/log.md"]
    assert find_paths_outside(write_set, paths) == ["docs/specs/a/log.md"]


def test_only_exempt_paths_make_overlap_undecidable():
    undecidable = WriteSet(A, (f"fab/changes/{A}/plan.md",), False)
    assert check_overlap(WriteSet(B, ("a.py",), True), undecidable) == OverlapResult(
        OverlapKind.UNDECIDABLE, A
    )
