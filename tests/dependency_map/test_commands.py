"""`fab map` and the reviewer's prompt, on real repositories."""

from fab.dependency_map import warmup
from fab.dependency_map.cache import ParseCache
from fab.dependency_map.file_listing import list_tree
from fab.project import Project
from supervisor.git import Git
from tests.support.scripted_agent import ScriptedAgent

SOURCES = {
    "src/core.py": "",
    "src/service.py": "import core\n",
    "tests/test_service.py": "from service import run\n",
    "src/unrelated.py": "",
}


def commit_files(repo, files):
    for path, text in files.items():
        repo.write_file(path, text)
    repo.commit_all()


def test_queries_follow_history_and_uncommitted_edits(repo):
    commit_files(repo, SOURCES)
    for text in "1", "2":
        commit_files(repo, {"old.sql": text, "src/core.py": text})
    repo.run_git("mv", "old.sql", "schéma 1.sql")
    repo.commit_all()
    assert repo.get_json("map", "deps", "core.py", "--json", cwd=repo.root / "src") == {
        "path": "src/core.py",
        "imports": [],
        "imported_by": ["src/service.py"],
        "co_changes": [{"path": "schéma 1.sql", "commit_count": 2, "confidence": 0.67}],
    }
    repo.run_git("update-index", "--assume-unchanged", "src/unrelated.py")
    repo.write_file("src/unrelated.py", "import new\n")
    repo.write_file("src/new.py", "import core\n")
    (repo.root / "tests/test_service.py").unlink()
    repo.write_file(".fab-run/map/commits-1.json", "{")
    assert repo.get_output("map", "impact", "src/core.py").splitlines()[:5] == [
        "Dependents:",
        "  src/new.py (depth 1)",
        "  src/service.py (depth 1)",
        "  src/unrelated.py (depth 2)",
        "Tests: none",
    ]
    assert "check the path" in repo.run_fab("map", "deps", "absent.py", code=1).stderr


def test_reviewer_and_blast_radius_name_the_dependents_of_a_deleted_file(repo):
    agent = ScriptedAgent(repo)
    commit_files(repo, SOURCES)
    repo.add_change()
    with open(next(repo.root.glob("fab/changes/*ab12*/intake.md")), "a") as intake:
        intake.write("\n## Write Set\n- `src/co*`\n- `src/ab12.txt`\n")
    planned = repo.get_json("map", "blast-radius", "ab12", "--json")
    agent.set_script("ab12.apply", "make_edits; rm src/core.py; write_success")
    repo.run_fab("run", "ab12", "--until", "review")
    section = agent.read_prompt("ab12.review.1").partition("## Dependents of this change")[2]
    assert "- `src/service.py`" in section and "- `tests/test_service.py`" in section
    assert "unrelated.py" not in section
    actual = repo.get_json("map", "blast-radius", "ab12", "--json")
    assert (planned["planned"], actual["changed"]) == (
        ["src/core.py"],
        ["src/ab12.txt", "src/core.py"],
    )
    assert planned["tests"] == actual["tests"] == ["tests/test_service.py"]


def test_blast_radius_reads_a_branch_whether_or_not_it_is_checked_out(repo):
    repo.add_change()
    commit_files(repo, SOURCES)
    repo.run_git("switch", "-c", next(repo.root.glob("fab/changes/*ab12*")).name)
    commit_files(repo, {"src/service.py": ""})
    for _ in range(2):
        radius = repo.get_json("map", "blast-radius", "ab12", "--json")
        assert radius["changed"] == ["src/service.py"]
        assert radius["dependents"] == [{"path": "tests/test_service.py", "depth": 1}]
        repo.run_git("switch", "-")


def test_large_job_is_parsed_by_another_process(current_repo, monkeypatch):
    commit_files(current_repo, SOURCES)
    monkeypatch.setattr(warmup, "_MAX_IN_PROCESS_FILES", 0)
    project, listing = Project(current_repo.root), list_tree(Git(current_repo.root), "HEAD")
    assert ParseCache(project, listing).missing_keys
    warmup.fill_cache(project, listing)
    assert not ParseCache(project, listing).missing_keys
