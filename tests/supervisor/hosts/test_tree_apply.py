"""Application of a worker's edits to the local tree."""

import os
import shutil

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from supervisor.hosts.tree_apply import apply_remote_edits
from supervisor.hosts.tree_upload import take_tree_snapshot

LINES = "".join(f"line {n}\n" for n in range(20))


def edit_and_apply(sandbox, worker_script, user_script="", repeat_count=1):
    """Run one script as the worker and another as the user, from the same start."""
    root, worker_root = sandbox.root, sandbox.base / "kept"
    before = take_tree_snapshot(root)
    sandbox.run("cp", "-a", root, worker_root)
    sandbox.run("sh", "-ec", worker_script, cwd=worker_root)
    env = {"GIT_INDEX_FILE": f"{worker_root}.index"}
    before.git("--work-tree", worker_root, "add", "-A", env=env)
    edited_tree = before.git("write-tree", env=env)
    sandbox.run("sh", "-ec", user_script)
    return [
        apply_remote_edits(before.git, "", before.tree, edited_tree, sandbox.base / "s")
        for _ in range(repeat_count)
    ][-1]


def test_every_kind_of_edit_is_applied_idempotently(current_repo):
    for name in "edited", "gone/deep/file", "to-dir", "to-file/inner", "tool", "secret":
        current_repo.write_file(name, "old\n")
    (current_repo.root / "secret").chmod(0o600)
    worker_script = r"""
        echo new >edited; rm -r gone to-dir to-file; mkdir to-dir; echo in >to-dir/inner
        echo flat >to-file; chmod +x tool; echo new >secret; ln -s edited link
        printf '\0\377' >"$(printf -- '-odd\r\n\377 *')"
    """
    assert not edit_and_apply(current_repo, worker_script, repeat_count=2).conflicting_paths
    current_repo.run(
        "diff",
        "-r",
        "--no-dereference",
        "-x",
        ".git",
        current_repo.root,
        current_repo.base / "kept",
    )
    assert os.access(current_repo.root / "tool", os.X_OK)
    assert (current_repo.root / "secret").stat().st_mode & 0o777 == 0o600


def test_edits_to_different_lines_merge_and_to_same_lines_conflict(current_repo):
    for name in "apart", "same", "removed-here", "removed-there":
        current_repo.write_file(name, LINES)
    edit = 'edit() { sed "$1" "$2" >tmp; mv tmp "$2"; }; '
    worker_script = "edit 1s/0/W/ apart; edit 1s/0/W/ same; echo W >>removed-here; rm removed-there"
    user_script = "edit 20s/19/U/ apart; edit 1s/0/U/ same; rm removed-here; echo U >>removed-there"
    outcome = edit_and_apply(
        current_repo,
        f"{edit}{worker_script}; echo W >both",
        f"{edit}{user_script}; echo U >both",
        repeat_count=2,
    )
    assert outcome.conflicting_paths == ("both", "removed-here", "removed-there", "same")
    assert current_repo.read_file("apart") == LINES.replace("line 0", "line W").replace("19", "U")
    assert current_repo.read_file("same").startswith("line U\n")
    assert current_repo.read_file("both") == "U\n"


def test_a_file_that_is_ignored_only_here_is_not_overwritten(current_repo):
    outcome = edit_and_apply(
        current_repo, "echo W >.env", "echo .env >>.git/info/exclude; echo U >.env"
    )
    assert (outcome.skipped_paths, current_repo.read_file(".env")) == ((".env",), "U\n")


def test_nothing_is_written_through_a_symlink(current_repo):
    outcome = edit_and_apply(
        current_repo, "mkdir out; echo W >out/file", f"ln -s {current_repo.home} out"
    )
    assert outcome.conflicting_paths == ("out/file",)
    assert not list(current_repo.home.iterdir())


def test_line_endings_that_git_converts_are_no_local_edit(current_repo):
    current_repo.write_file(".gitattributes", "*.bat text eol=crlf\n")
    current_repo.write_file("run.bat", "old\r\n")
    assert not edit_and_apply(current_repo, "echo new >run.bat").conflicting_paths
    assert current_repo.read_file("run.bat") == "new\r\n"


def test_change_state_files_are_never_taken_from_worker(current_repo):
    directory = current_repo.add_change().relative_to(current_repo.root)
    status = current_repo.read_file(directory / ".status.yaml")
    edit_and_apply(
        current_repo,
        f"echo W | tee .status.yaml {directory}/.status.yaml {directory}/.history.jsonl",
    )
    assert current_repo.read_file(directory / ".status.yaml") == status
    assert not (current_repo.root / directory / ".history.jsonl").exists()
    assert current_repo.read_file(".status.yaml") == "W\n"


TREES = st.fixed_dictionaries(
    {},
    optional={
        name: st.sampled_from("xy") | st.dictionaries(st.sampled_from("ab"), st.sampled_from("xy"))
        for name in "ab"
    },
).map(
    lambda tree: {
        f"t/{name}/{inner}".rstrip("/"): text
        for name, content in tree.items()
        for inner, text in (content if isinstance(content, dict) else {"": content}).items()
    }
)


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(base=TREES, edited_tree=TREES, local=TREES)
def test_local_edits_are_kept_and_unapplied_edits_are_reported(
    current_repo, base, edited_tree, local
):
    def write_tree(tree):
        shutil.rmtree(current_repo.root / "t", ignore_errors=True)
        for path, text in tree.items():
            current_repo.write_file(path, text)

    before, after = (
        write_tree(tree) or take_tree_snapshot(current_repo.root) for tree in (base, edited_tree)
    )
    write_tree(local)
    conflicts = apply_remote_edits(
        before.git, "", before.tree, after.tree, current_repo.base / "s"
    ).conflicting_paths
    files = (path for path in current_repo.root.glob("t/**/*") if path.is_file())
    actual = {str(path.relative_to(current_repo.root)): path.read_text() for path in files}
    for path in {*base, *edited_tree, *local}:
        if local.get(path) != base.get(path):
            assert actual.get(path) == local.get(path)
        if edited_tree.get(path) != base.get(path):
            assert actual.get(path) == edited_tree.get(path) or path in conflicts
