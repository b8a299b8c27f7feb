"""`fab init` proposes run.setup and run.verify."""

import json

import pytest

from fab.execution.isolation import check_editable_installs
from fab.workspace.proposals import propose_commands
from supervisor.storage import yaml

CONFIG = "fab/project/config.yaml"
PROGRAMS = ("uv", "poetry", "npm", "pnpm", "yarn", "bun", "cargo", "go", "make")
PACKAGE = {"package.json": json.dumps({"scripts": {"test": "node --test"}})}
PLACEHOLDER = json.dumps({"scripts": {"test": 'echo "Error: no test specified" && exit 1'}})
PYTEST = {"tests/test_a.py": "def test_a(): pass\n"}
EXTRA = {"pyproject.toml": '[project.optional-dependencies]\ndocs = []\nqa = ["pytest"]\n'}
VENV = "python3 -m venv .venv && "


def write_files(sandbox, contents):
    for path, text in contents.items():
        sandbox.write_file(path, text)


@pytest.mark.parametrize(
    ("contents", "setup", "verify"),
    [
        (
            PYTEST | EXTRA | {"uv.lock": 'name = "pytest"'},
            "uv sync --frozen --extra qa",
            ["uv run --extra qa python -m pytest"],
        ),
        (PYTEST | {"uv.lock": ""}, "uv sync --frozen", ["uv run --with pytest python -m pytest"]),
        (
            PYTEST | EXTRA,
            f"{VENV}.venv/bin/pip install -e '.[qa]' pytest",
            [".venv/bin/python -m pytest"],
        ),
        (
            {"requirements.txt": "", "tests/test_a.py": "import unittest\n"},
            f"{VENV}.venv/bin/pip install -r requirements.txt",
            [".venv/bin/python -m unittest discover -s tests"],
        ),
        (
            PYTEST | {"poetry.lock": 'name = "pytest"'},
            f'{VENV}VIRTUAL_ENV="$PWD/.venv" poetry install --all-extras --all-groups',
            [".venv/bin/python -m pytest"],
        ),
        (PACKAGE | {"pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile", ["pnpm run test"]),
        (PACKAGE | {"yarn.lock": "__metadata:"}, "yarn install --immutable", ["yarn run test"]),
        ({"package.json": PLACEHOLDER, "package-lock.json": ""}, "npm ci", []),
        (
            {"package.json": '{"workspaces": ["a"]}', "a/package.json": PACKAGE["package.json"]},
            "npm install --no-package-lock",
            ["npm test --workspaces --if-present"],
        ),
        ({"package.json": "\ufeff" + PACKAGE["package.json"]}, "", ["npm test"]),
        (
            {"Cargo.toml": "", "go.mod": "", "Makefile": "test:\n"},
            "",
            ["cargo test --workspace", "go test ./..."],
        ),
        ({"Makefile": "test := 1\r\nlint check: all\r\n"}, "", ["make check"]),
        ({"package.json": "[", "pyproject.toml": "[", "Makefile": b"\xff"}, "", []),
    ],
)
def test_commands_follow_from_the_files(current_repo, contents, setup, verify):
    for program in PROGRAMS:
        current_repo.write_script(program, "exit 1")
    write_files(current_repo, contents)
    proposal = propose_commands(current_repo.root, contents)
    assert (proposal.settings.get("setup", ""), proposal.verify_commands) == (setup, verify)
    # `fab run` accepts the proposal even while a shared environment is active.
    environ = current_repo.env | {"VIRTUAL_ENV": str(current_repo.base / "shared")}
    check_editable_installs(current_repo.root, environ, commands=verify, setup=setup)


def test_a_new_configuration_gets_commands_that_work(sandbox):
    sandbox.link_program("node")
    sandbox.link_program("npm")
    sandbox.run_git("init", "-q")
    write_files(sandbox, PACKAGE | {"a.test.js": "", "go.mod": ""})
    sandbox.run("npm", "install", "--offline", "--no-audit", "--no-update-notifier")
    output = sandbox.get_output("init")
    assert output.startswith(f"Created {CONFIG}\n")
    assert "setup: npm ci" in output
    assert "`go` is not on PATH" in output
    settings = yaml.load_file(sandbox.root / CONFIG)["run"]
    assert settings == {"setup": "npm ci", "verify": ["npm test"]}
    sandbox.run_fab("config", "upgrade", "--check")
    offline = {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    sandbox.run("sh", "-c", f"{settings['setup']} && {settings['verify'][0]}", env=offline)


@pytest.mark.parametrize("settings", [{}, {"verify": []}, {"setup": "./bootstrap"}])
def test_an_existing_configuration_is_not_changed(repo, settings):
    repo.write_script("make", "exit 1")
    repo.write_file("Makefile", "test:\n")
    repo.write_config(run=settings)
    repo.commit_all()
    before = repo.read_file(CONFIG)
    assert ("make test" in repo.get_output("init")) == (not settings)
    assert repo.read_file(CONFIG) == before
