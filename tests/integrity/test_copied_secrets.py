from fab.config.cascade import read_config
from fab.integrity.copied_secrets import find_copied_secrets, list_copy_sources, read_copied_values
from fab.integrity.diff import read_diff
from fab.project import Project
from supervisor.git import Git


def test_pasted_credential_is_found_unless_the_base_already_has_it(current_repo):
    repo = current_repo
    repo.write_file(".env.example", "API_KEY=replace-with-your-key\n")
    repo.commit_all()
    settings = (
        "DB_PASSWORD='correct-horse-battery'\nAPI_KEY=replace-with-your-key\nHOST=db.example.org\n"
    )
    source = repo.write_file(repo.base / ".env", settings)
    repo.write_file("a.py", "'replace-with-your-key'\n'db.example.org'\n'correct-horse-battery'\n")
    repo.commit_all()
    key_path = repo.write_file(repo.base / "master.key", "0123456789abcdef\n")
    assert list(read_copied_values([key_path])) == ["0123456789abcdef"]
    git = Git(repo.root)
    found = find_copied_secrets(git, "HEAD^", [source, repo.base], read_diff(git, "HEAD^", "HEAD"))
    assert found == ["a.py:3 (a value from .env)"]


def test_settings_in_a_copied_directory_are_sources_and_data_is_not(current_repo):
    repo = current_repo
    repo.write_config(run={"copy": ["local"]})
    expected = {repo.write_file(f"local/{name}", "") for name in ("a/.env", "secrets/db.yaml")}
    repo.write_file("local/rows.json", '{"key": "an-ordinary-identifier"}')
    project = Project(repo.root)
    assert set(list_copy_sources(project, read_config(project))) == expected
