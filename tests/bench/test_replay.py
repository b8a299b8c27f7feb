import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from bench.landed import find_history_errors
from bench.replay import find_tree_differences
from bench.replay_history import add_test_dependencies, compute_closure, find_path_dependencies

ROOT = Path(__file__).parents[2]
VERIFY = "test -e installed && for script in test_*.sh; do sh $script || exit; done"


def run_replay(sandbox, *args):
    command = [sys.executable, "-m", "bench", "replay", sandbox.root, *args]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def create_history(sandbox):
    """Four commits after the root: the second needs the first's file, and the fourth edits it."""
    sandbox.run_git("init", "-q", "-b", "trunk")
    for files in (
        {".gitignore": "installed\n", "test_base.sh": "true\n"},
        {"library.sh": "get_answer() { echo 42; }\n"},
        {"test_library.sh": '. ./library.sh; [ "$(get_answer)" = 42 ]\n'},
        {"logo.bin": b"\0\xff\r\n"},
        {"library.sh": "get_answer() { echo $((6 * 7)); }\n"},
    ):
        for path, content in files.items():
            sandbox.write_file(path, content)
        sandbox.commit_all(f"Write {', '.join(files)}")


def test_replay_ends_in_the_real_tree_with_one_commit_for_each_change(sandbox):
    create_history(sandbox)
    result = run_replay(sandbox, "--commits", "4", "--setup", "touch installed", "--verify", VERIFY)
    assert "dependencies: 1 for paths, 1 for tests" in result.stdout, result.stderr
    assert "workers for each change: 3.00" in result.stdout, result.stdout
    assert result.returncode == 0, result.stdout + result.stderr


def test_replay_exits_1_if_a_change_stops(sandbox):
    create_history(sandbox)
    result = run_replay(sandbox, "--commits", "1", "--setup", "test ! -e fab", "--verify", "true")
    assert result.returncode == 1, result.stderr
    assert "stops: 1" in result.stdout
    assert "M\tlibrary.sh" in result.stdout


def test_replay_refuses_a_history_whose_own_tests_fail(sandbox):
    create_history(sandbox)
    result = run_replay(sandbox, "--commits", "4", "--verify", VERIFY)
    assert result.returncode == 2
    assert f"fails at commit {sandbox.run_git('rev-parse', 'HEAD~3')[:12]}" in result.stderr


def test_checks_report_extra_commits_and_different_paths(repo):
    base_sha = repo.run_git("rev-parse", "HEAD")
    repo.write_file("fab/notes.md", "Not compared.\n")
    repo.commit_all("First\n\nFab-Change: ab12")
    assert not [*find_history_errors(repo, base_sha, ["ab12"])]
    assert not find_tree_differences(repo, base_sha)
    repo.write_file("extra.txt", "Compared.\n")
    repo.commit_all("Second\n\nFab-Change: ab12")
    repo.commit_all("Third")
    assert find_tree_differences(repo, base_sha) == ["A\textra.txt"]
    assert [*find_history_errors(repo, base_sha, ["ab12", "cd34"])] == [
        "ab12 has 2 commits, expected 1",
        "cd34 has 0 commits, expected 1",
        "1 commits have no Fab-Change trailer that names one change",
    ]


def test_path_dependencies_name_the_last_editor_of_a_file_or_directory():
    paths = [{"a"}, {"ab"}, {"a"}, {"a/b"}]
    commits = [SimpleNamespace(paths=item) for item in paths]
    assert find_path_dependencies(commits) == [set(), set(), {0}, {2}]


@given(
    st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6)).filter(lambda edge: edge[0] > edge[1]))
)
def test_inferred_dependencies_imply_exactly_the_required_order(edges):
    required = [{earlier for later, earlier in edges if later == index} for index in range(7)]
    verifier = SimpleNamespace(
        verify_subset=lambda indexes: all(required[index] <= set(indexes) for index in indexes),
        require_prefix=lambda index: None,
    )
    inferred = [set() for _ in required]
    add_test_dependencies(inferred, verifier)
    for index in range(7):
        assert compute_closure(inferred, index) == compute_closure(required, index)
