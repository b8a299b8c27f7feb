"""Commands in a worktree exercise its code, with real virtual environments and npm workspaces."""

import json
import shutil
import sys

import pytest

from fab.execution.isolation import (
    build_environment_overrides,
    check_editable_installs,
    check_worktree_links,
)
from supervisor.errors import FabError
from supervisor.system.environment import build_worker_environment

pytestmark = pytest.mark.slow

OWN_SETUP = "python3 -m venv .venv && .venv/bin/pip install -e ."
IMPORT = "python -c 'import shop; print(shop.__file__)'"


@pytest.fixture
def project(repo):
    repo.write_file("src/shop/__init__.py", "")
    repo.write_file("package.json", json.dumps({"name": "root", "workspaces": ["packages/*"]}))
    repo.write_file(
        "packages/cart/package.json", json.dumps({"name": "@shop/cart", "version": "1.0.0"})
    )
    repo.write_file("packages/cart/index.js", "")
    repo.write_file(".gitignore", ".fab-*\n.venv\nnode_modules\nvendor\n")
    repo.commit_all()
    return repo


def add_worktree(sandbox, path="../repo.worktrees/one"):
    sandbox.run_git("worktree", "add", "-q", "--detach", path)
    return (sandbox.root / path).resolve()


def create_venv(sandbox, path, source=None):
    """Create a virtual environment with an editable `source`, and return its activated environ."""
    sandbox.run("python3", "-m", "venv", "--without-pip", path)
    if source:
        sandbox.write_file(get_site_directory(path) / "__editable__.shop-1.0.pth", f"{source}\n")
    sandbox.write_file(path / "bin/pytest", f"#!{path}/bin/python\nimport shop\n").chmod(0o755)
    return sandbox.env | {"VIRTUAL_ENV": str(path), "PATH": f"{path}/bin:{sandbox.env['PATH']}"}


def get_site_directory(venv):
    return next(venv.glob("lib/*/site-packages"))


def test_an_activated_environment_is_replaced_by_that_of_the_worktree(project):
    environ = create_venv(project, project.root / ".venv", project.root / "src")
    worktree = add_worktree(project)
    create_venv(project, worktree / ".venv", worktree / "src")
    assert project.run("sh", "-c", IMPORT, cwd=worktree, env=environ).stdout.startswith(
        f"{project.root}/src"
    )
    overrides = build_environment_overrides(project.root, worktree, environ)
    assert overrides.pop("VIRTUAL_ENV") is None
    output = project.run("sh", "-c", IMPORT, cwd=worktree, env=overrides).stdout
    assert output.startswith(f"{worktree}/src")


@pytest.mark.parametrize("location", ["../repo.worktrees/one", ".fab-worktrees/one"])
def test_only_entries_inside_the_checkout_are_relocated(project, location):
    root, worktree = project.root, add_worktree(project, location)
    (project.base / "alias").symlink_to(root)
    (root / "linked").symlink_to(project.home)
    unchanged = f"{root}-other:src::{worktree}/lib:{worktree}"
    environ = {
        "PYTHONPATH": f"{project.base}/alias/src:{root}/linked/lib:{unchanged}",
        "PWD": str(root),
        "GOWORK": "off",
        "CARGO_TARGET_DIR": f"{root}/target",
        "UV_PROJECT_ENVIRONMENT": "/opt/venv",
        "VIRTUAL_ENV": "/opt/venv",
    }
    assert build_environment_overrides(root, worktree, environ) == {
        "PYTHONPATH": f"{worktree}/src:{worktree}/linked/lib:{unchanged}",
        "PWD": str(worktree),
        "CARGO_TARGET_DIR": f"{worktree}/target",
        "UV_PROJECT_ENVIRONMENT": None,
    }
    assert build_environment_overrides(root, root, environ) == {}
    dotfiles = {"HOME": str(root), "PATH": f"{root}/.local/bin"}
    assert build_environment_overrides(root, worktree, dotfiles) == {}


def test_fab_is_exposed_without_the_other_programs_of_its_environment(current_repo):
    environment = build_worker_environment({"PATH": str(current_repo.bin), "SHELL": None})
    assert "SHELL" not in environment
    assert shutil.which("pytest", path=environment["PATH"]) is None
    assert "fab" in current_repo.get_output("--version", env=environment)


@pytest.mark.parametrize(
    ("location", "setup", "command", "expected"),
    [
        ("repo/.venv", "", "pytest", "shop is an editable install"),
        ("repo/.venv", "", "true", "shop is an editable install"),
        ("repo/.venv", "", "uv run pytest", None),
        ("repo/.venv", OWN_SETUP, "pytest", None),
        ("repo/.venv", "make setup", "make test", None),
        ("repo/.venv", "python3 -m venv .venv && pip install -e .", "pytest", None),
        ("repo/.venv", "python3 -m pip install -e .", "pytest", "share"),
        ("repo/.venv", OWN_SETUP, "{venv}/bin/python -m pytest", "shop is an editable install"),
        ("venv", "", "cd tests && CI=1 pytest -q 2>&1 | tail", "shop is an editable install"),
        ("venv", "", "make test", "shop is an editable install"),
        ("venv", "", "PYTHONPATH=src pytest", None),
        ("venv", OWN_SETUP, "pytest", "shop is an editable install"),
        ("venv", OWN_SETUP, ".venv/bin/pytest && npm test", None),
        ("venv", OWN_SETUP, ". .venv/bin/activate && make test", None),
        ("venv", "uv sync", "uv run pytest", None),
        ("venv", "pip install -e '.[test]'", "true", "share"),
        ("venv", "uv venv && uv pip install -e .", ".venv/bin/pytest", "share"),
        ("venv", "uv venv && uv pip install -p .venv -e .", ".venv/bin/pytest", None),
        ("venv", "poetry install", "poetry run pytest", "share"),
        ("venv", "pip install -r ./requirements.txt", "uv run pytest", None),
    ],
)
def test_commands_that_would_import_the_checkout_are_refused(
    project, location, setup, command, expected
):
    venv = project.base / location
    environ = create_venv(project, venv, project.root / "src")
    options = {"commands": [command.format(venv=venv)], "setup": setup}
    if expected is None:
        assert check_editable_installs(project.root, environ, **options) is None
    else:
        with pytest.raises(FabError, match=rf"{expected}.*run\.setup"):
            check_editable_installs(project.root, environ, **options)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("shop.egg-link", "{root}/src\n."),
        ("__editable___shop_1_0_finder.py", "MAPPING = {{'shop': '{root}/src/shop'}}"),
        (
            "shop-1.0.dist-info/direct_url.json",
            '{{"dir_info": {{"editable": true}}, "url": "file://{root}"}}',
        ),
    ],
)
def test_each_kind_of_editable_install_is_found_in_the_user_site(project, name, text):
    site = project.run("python3", "-m", "site", "--user-site").stdout.strip()
    project.write_file(f"{site}/{name}", text.format(root=project.root))
    with pytest.raises(FabError, match=f"^shop is an editable install of {project.root}"):
        check_editable_installs(project.root, project.env, commands=["python3 t.py"], setup="")


def test_installs_of_other_code_are_accepted_and_may_be_linked(project):
    venv = project.root / ".venv"
    environ = create_venv(project, venv, project.write_file("vendor/lib/lib.py", "").parent)
    site = get_site_directory(venv)
    project.write_file(site / "other.pth", f"# comment\nimport os\n{sys.prefix}\n.\n")
    metadata = {"dir_info": {}, "url": project.root.as_uri()}
    project.write_file(site / "shop-1.0.dist-info/direct_url.json", json.dumps(metadata))
    project.write_file(site / "broken-1.0.dist-info/direct_url.json", "{")
    project.write_file("node_modules/left-pad/index.js", "")
    assert check_editable_installs(project.root, environ, commands=["pytest"], setup="") is None
    worktree, outputs = add_worktree(project), [".venv", "node_modules", "vendor"]
    for name in outputs:
        (worktree / name).symlink_to(project.root / name)
    assert check_worktree_links(project.root, worktree, outputs) is None


def test_a_copied_environment_is_refused_until_it_is_recreated(project):
    create_venv(project, project.root / ".venv", project.root / "src")
    worktree = add_worktree(project)
    shutil.copytree(project.root / ".venv", worktree / "env", symlinks=True)
    with pytest.raises(FabError, match=r"shop resolves to .*run\.copy or run\.setup"):
        check_worktree_links(project.root, worktree, ["env/"])
    next(get_site_directory(worktree / "env").glob("*.pth")).write_text(f"{worktree}/src")
    with pytest.raises(FabError, match="env/bin/pytest"):
        check_worktree_links(project.root, worktree, ["env/"])
    create_venv(project, worktree / "env", worktree / "src")
    check_worktree_links(project.root, worktree, ["env/"])


@pytest.mark.parametrize(
    ("location", "method", "uses_checkout"),
    [
        (".fab-worktrees/one", None, True),
        (".fab-worktrees/one", "copy", False),
        ("../repo.worktrees/one", "link", True),
        ("../repo.worktrees/one", "copy", False),
    ],
)
def test_a_workspace_is_refused_exactly_when_node_resolves_the_checkout(
    project, location, method, uses_checkout
):
    project.link_program("node")
    project.link_program("npm")
    project.run("npm", "install", "--offline", "--no-audit", "--no-update-notifier")
    worktree = add_worktree(project, location)
    if method == "copy":
        shutil.copytree(project.root / "node_modules", worktree / "node_modules", symlinks=True)
    elif method == "link":
        (worktree / "node_modules").symlink_to(project.root / "node_modules")
    resolved = project.run("node", "-p", "require.resolve('@shop/cart')", cwd=worktree).stdout
    assert resolved.startswith(f"{project.root}/packages") == uses_checkout
    outputs = ["node_modules/"] if method else []
    if uses_checkout:
        with pytest.raises(FabError, match=r"@shop/cart resolves to .*run\.setup"):
            check_worktree_links(project.root, worktree, outputs)
    else:
        check_worktree_links(project.root, worktree, outputs)
