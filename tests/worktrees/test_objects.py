from fab.project import Project
from fab.worktrees import objects


def commit_files(repo, contents):
    for path, text in contents.items():
        repo.write_file(path, text)
    repo.commit_all()
    return repo.run_git("rev-parse", "HEAD")


def test_overlay_takes_only_named_paths_and_removes_absent_ones(current_repo):
    old = commit_files(current_repo, {"a": "old\n", "b": "old\n"})
    new = commit_files(current_repo, {"a": "new\n", "b": "new\n", "odd\tname é": "new\n"})
    git = objects.open_repository(Project(current_repo.root))
    tree = objects.overlay_paths(git, new, old, ["a", "odd\tname é"])
    assert objects.list_changed_paths(git, old, tree) == ["b"]


def test_merge_uses_given_base_and_not_history(current_repo):
    first = commit_files(current_repo, {"a": "1\n", "b": "1\n"})
    second = commit_files(current_repo, {"a": "2\n"})
    third = commit_files(current_repo, {"b": "3\n"})
    git = objects.open_repository(Project(current_repo.root))
    merged = objects.merge_trees(git, second, third, first)
    assert merged.conflicts == []
    assert [objects.read_file(git, merged.tree, path) for path in "ab"] == ["1\n", "3\n"]
    assert objects.merge_trees(
        git, first, third, commit_files(current_repo, {"b": "4\n"})
    ).conflicts == ["b"]
