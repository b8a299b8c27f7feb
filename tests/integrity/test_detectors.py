"""The pure checks of a diff: path kinds, weakening, declarations and the secret prefilter."""

import random
import string

import pytest

from fab.change.markdown import MarkdownDocument
from fab.integrity.declarations import find_declarations
from fab.integrity.diff import FileDiff, read_diff
from fab.integrity.overlays import list_unreferenced_tests
from fab.integrity.path_kinds import is_test_path
from fab.integrity.secret_scan import may_contain_secret
from fab.integrity.weakening import find_weakening
from fab.merge.approval import find_protected_paths
from supervisor.git import Git


def create_edit(path, added="", removed=""):
    return FileDiff(path, path, tuple(enumerate(added.splitlines(), 1)), (*removed.splitlines(),))


def test_paths_are_classified_by_convention():
    tests = """tests/data/a.json test.js test_a.py pkg/a_test.go src/a.test.tsx spec/a_spec.rb t/a.t
        src/FooTest.java App.Tests/A.cs __tests__/a.js conftest.py app/tests.py a.bats"""
    others = """src/latest.py contest/a.py attest.go docs/specs/a.md specs/design.md
        src/Contest.java .github/workflows/test.yml docs/testing.md src/inspect.c"""
    assert [path for path in tests.split() if not is_test_path(path)] == []
    assert [path for path in others.split() if is_test_path(path)] == []


@pytest.mark.parametrize(
    ("path", "added", "removed", "expected"),
    [
        ("tests/test_a.py", "@pytest.mark.skip(reason='x')", "", "added skip"),
        ("a.test.js", "it.only('a', () => {", "it('a', () => {", "added skip"),
        ("a_test.go", '\tt.Skip("later")', "", "added skip"),
        ("src/lib.rs", "#[ignore]", "", "added skip"),
        ("src/ATest.java", "@Disabled", "", "added skip"),
        ("tests/test_a.py", "# assert f() == 1", "assert f() == 1", "fewer assertions"),
        ("tests/test_a.py", "assert True", "assert f() == 1", "fewer assertions"),
        ("a.spec.ts", "", "expect(f()).toBe(1)", "fewer assertions"),
        ("scripts/check.sh", "pytest || true", "pytest", "ignored failure: pytest || true"),
        (".github/workflows/ci.yml", "on: push", "", "CI configuration"),
        ("web/eslint.config.js", "x", "", "lint configuration"),
        ("pytest.ini", "addopts = -k fast", "", "test configuration"),
        ("package.json", '"test": "echo",', '"test": "jest",', "test configuration"),
        ("pyproject.toml", "fail_under = 10", "fail_under = 90", "test configuration"),
        ("package.json", '"jest": "^30.1.0",', '"jest": "^29.0.0",', None),
        ("tests/test_a.py", "assert g() == 1", "assert f() == 1", None),
        ("tests/test_a.py", "  @unittest.skip('x')", "@unittest.skip('x')", None),
        ("src/a.rs", "items.iter().skip(1)", "", None),
        ("README.md", "make || true", "", None),
    ],
)
def test_weakening_is_named(path, added, removed, expected):
    warnings = find_weakening([create_edit(path, added, removed)])
    assert expected in warnings[0] if expected else warnings == []


def test_assertion_that_moves_to_another_file_is_not_lost():
    source = create_edit("tests/a.py", removed="assert f()")
    assert find_weakening([source, create_edit("tests/b.py", "assert f()")]) == []
    assert find_weakening([source, create_edit("tests/b.py", "assert g()")])


@pytest.mark.parametrize(
    ("text", "is_declared"),
    [
        ("## Test Changes\n- `tests/test_a.py`: the intake doubles it", True),
        ("## changed tests:\n\n1. **test_a.py** — the intake doubles it", True),
        ("### Altered tests\n* ./tests/test_a.py::test_x\n  - the intake doubles it", True),
        ("**Test changes:**\n| File | Why |\n|--|--|\n| tests/test_a.py | new total |", True),
        ("## Test Changes\n### tests/test_a.py\n\nThe intake doubles it.", True),
        ("## Test Changes\n- tests/*.py, since the intake doubles it", True),
        ("## Test Changes\n- `tests/`: 合計が変わる", True),
        ("## Test Changes\n- `tests/test_a.py`\n- `tests/b.py`: the intake doubles it", False),
        ("## Test Changes\n- `tests/test_a.py`: {reason}", False),
        ("## Test Changes\nNone of the tests change.\n## Notes\n- tests/test_a.py is good", False),
        ("## Tasks\n### Tests\n- [x] T001 Update tests/test_a.py for it", False),
        ("## Test Changes\n- other/test_a.py: the intake doubles it", False),
    ],
)
def test_declaration_needs_the_path_and_a_reason(text, is_declared):
    plan = MarkdownDocument(text, "plan.md")
    assert bool(find_declarations(plan, ["tests/test_a.py"])) is is_declared


def test_prefilter_passes_random_tokens_and_not_ordinary_code():
    generator, alphabet = random.Random(1), string.ascii_letters + string.digits
    tokens = ("".join(generator.choices(alphabet, k=36)) for _ in range(500))
    assert all(may_contain_secret(f"token = 'ghp_{token}'") for token in tokens)
    assert not may_contain_secret(
        "fab/changes/260101-ab12-add-thing/plan.md AbstractSingletonProxyFactoryBean\n"
        'uses: a/b@0ad4b8fadaa221de15dcec353f45205ec38ea70b "sha512-a1B2c3D4e5F6g7H8i9J0k1L2=="'
    )


def test_new_test_that_a_runner_names_stays_in_the_overlay():
    added = [FileDiff("", f"tests/{name}.sh") for name in "abc"]
    file_diffs = [*added, create_edit("Makefile", "sh tests/b.sh")]
    assert list_unreferenced_tests(file_diffs, ["sh tests/a.sh"]) == ["tests/c.sh"]


def test_protected_paths_are_gitignore_patterns():
    patterns = ["./LICENSE", "migrations", ".github/**", "*.{pem,lock}", "!dev.lock"]
    protected = ["LICENSE", "app/migrations/1.sql", ".github/a/b.yml", "web/a.lock"]
    assert find_protected_paths(patterns, [*protected, "a/LICENSE", "dev.lock"]) == protected


def test_diff_has_every_kind_of_change(repo):
    for name in ("deleted", "edited", "link", "old name"):
        repo.write_file(name, f"{name}\n-- a\n")
    repo.commit_all()
    repo.run("sh", "-c", "rm deleted link; ln -s edited link; mv old* 'new\nname'; : >empty")
    (repo.root / "binary").write_bytes(b"\0\0\xff")
    repo.write_file("edited", "edited\n++ b\ndiff --git c\n")
    repo.commit_all()
    assert read_diff(Git(repo.root), "HEAD^", "HEAD") == [
        FileDiff("", "binary"),
        FileDiff("deleted", "", (), ("deleted", "-- a")),
        FileDiff("edited", "edited", ((2, "++ b"), (3, "diff --git c")), ("-- a",)),
        FileDiff("", "empty"),
        FileDiff("link", "link", ((1, "edited"),), ("link", "-- a")),
        FileDiff("old name", "new\nname"),
    ]
    assert read_diff(Git(repo.root), "HEAD", "HEAD") == []
