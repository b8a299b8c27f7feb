"""Proposals for run.setup and run.verify, from a repository's lock files and test configuration."""

import json
import re
import shlex
import shutil
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fab.config.nested_dict import get_nested
from supervisor.errors import FabError
from supervisor.storage import files

_CREATE_VENV = "python3 -m venv .venv"
_PYTHON_TEST = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
_REQUIREMENTS = re.compile(r"((dev|tests?)[-_])?requirements([-_/](base|dev|tests?|testing))?\.txt")
_PYTEST_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "uv.lock", "poetry.lock")
_TEST_GROUPS = ("test", "tests", "testing", "dev")
_NODE_LOCK_FILES = {
    "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile"),
    "yarn.lock": ("yarn", "yarn install --frozen-lockfile"),
    "bun.lock": ("bun", "bun install --frozen-lockfile"),
    "bun.lockb": ("bun", "bun install --frozen-lockfile"),
    "package-lock.json": ("npm", "npm ci"),
    "npm-shrinkwrap.json": ("npm", "npm ci"),
}


@dataclass
class CommandProposal:
    """Proposed commands. `missing_programs` are used by the repository but are not on PATH."""

    setup_commands: list[str] = field(default_factory=list)
    verify_commands: list[str] = field(default_factory=list)
    missing_programs: list[str] = field(default_factory=list)

    @property
    def settings(self) -> dict[str, str | list[str]]:
        """The `run` section of the configuration."""
        values: dict[str, str | list[str]] = {
            "setup": " && ".join(self.setup_commands),
            "verify": self.verify_commands,
        }
        return {key: value for key, value in values.items() if value}


class _Commands(NamedTuple):
    program: str
    setup: str = ""
    verify: str = ""


class _Repository(NamedTuple):
    """A file that is not in `paths`, or is unreadable or invalid, reads as empty."""

    root: Path
    paths: frozenset[str]

    def read_text(self, path: str) -> str:
        """Return the text of `path`."""
        try:
            return files.read_text(self.root / path) if path in self.paths else ""
        except OSError, FabError:
            return ""

    def parse_file(self, path: str, parse: Callable[[str], Any]) -> Any:
        """Return the result of `parse` on the text of `path`."""
        try:
            return parse(self.read_text(path))
        except ValueError, RecursionError:
            return {}


def propose_commands(root: Path, paths: Collection[str]) -> CommandProposal:
    """Propose commands for the repository at `root`, whose worktrees will contain `paths`."""
    repository, proposal = _Repository(root, frozenset(paths)), CommandProposal()

    def add_commands(commands: _Commands | None) -> None:
        if commands is None or not (commands.setup or commands.verify):
            return
        if shutil.which(commands.program):
            proposal.setup_commands += filter(None, [commands.setup])
            proposal.verify_commands += filter(None, [commands.verify])
        else:
            proposal.missing_programs.append(commands.program)

    add_commands(_propose_python(repository))
    add_commands(_propose_node(repository))
    if "Cargo.toml" in repository.paths:
        add_commands(_Commands("cargo", verify="cargo test --workspace"))
    if "go.mod" in repository.paths:
        add_commands(_Commands("go", verify="go test ./..."))
    # A makefile's target usually calls one of the commands above, and so needs its program.
    if not proposal.verify_commands and not proposal.missing_programs:
        add_commands(_propose_make(repository))
    return proposal


def _propose_python(repository: _Repository) -> _Commands | None:
    pyproject = repository.parse_file("pyproject.toml", tomllib.loads)
    requirements = sorted(filter(_REQUIREMENTS.fullmatch, repository.paths))
    is_package = "setup.py" in repository.paths or {"project", "build-system"} & set(pyproject)
    runner = _choose_python_runner(repository, requirements)
    extra = _find_test_group(get_nested(pyproject, "project", "optional-dependencies"))
    group = _find_test_group(pyproject.get("dependency-groups"))
    if "uv.lock" in repository.paths:
        options = ["--all-packages"] if get_nested(pyproject, "tool", "uv", "workspace") else []
        options += ["--extra", extra] if extra else []
        options += ["--group", group] if group and group != "dev" else []
        setup = shlex.join(["uv", "sync", "--frozen", *options])
        if runner == "pytest" and 'name = "pytest"' not in repository.read_text("uv.lock"):
            options += ["--with", "pytest"]
        verify = runner and f"{shlex.join(['uv', 'run', *options])} python -m {runner}"
        return _Commands("uv", setup, verify)
    verify = runner and f".venv/bin/python -m {runner}"
    if "poetry.lock" in repository.paths:
        # Without VIRTUAL_ENV, poetry uses the active environment, or leaves one in its cache.
        setup = (
            f'{_CREATE_VENV} && VIRTUAL_ENV="$PWD/.venv" poetry install --all-extras --all-groups'
        )
        is_locked = runner != "pytest" or 'name = "pytest"' in repository.read_text("poetry.lock")
        return _Commands(
            "poetry", setup if is_locked else f"{setup} && .venv/bin/pip install pytest", verify
        )
    if not (is_package or requirements):
        return None
    arguments = [word for path in requirements for word in ("-r", path)]
    arguments += ["-e", f".[{extra}]" if extra else "."] if is_package else []
    arguments += ["pytest"] if runner == "pytest" else []
    steps = [_CREATE_VENV]
    if group:
        # `--group` needs pip 25.1, which is newer than the one that many Pythons bundle.
        steps.append(".venv/bin/python -m pip install 'pip>=25.1'")
        arguments += ["--group", group]
    steps.append(shlex.join([".venv/bin/pip", "install", *arguments]))
    return _Commands("python3", " && ".join(steps), verify)


def _choose_python_runner(repository: _Repository, requirements: Collection[str]) -> str:
    """Return the module, with its arguments, that runs the tests; empty if there are none."""
    tests = sorted(filter(_PYTHON_TEST.fullmatch, repository.paths))
    if not tests:
        return ""
    configuration = "".join(map(repository.read_text, (*_PYTEST_FILES, *requirements)))
    directory = tests[0].rpartition("/")[0]
    # unittest's discovery silently skips a test of any other form.
    uses_unittest = "pytest" not in configuration and all(
        path.rpartition("/")[0] == directory
        and path.rpartition("/")[2].startswith("test_")
        and "unittest" in (text := repository.read_text(path))
        and not re.search(r"pytest|^def test|^class Test\w*:", text, re.MULTILINE)
        for path in tests
    )
    if not uses_unittest:
        return "pytest"
    is_package = f"{directory}/__init__.py" in repository.paths
    options = ["-s", directory or ".", *(["-t", "."] if is_package else [])]
    return shlex.join(["unittest", "discover", *options])


def _find_test_group(groups: Any) -> str | None:
    """Return the extra or dependency group that lists pytest, or else one named for tests."""
    if not isinstance(groups, dict):
        return None
    conventional = [name for name in _TEST_GROUPS if name in groups]
    with_pytest = [name for name in (*conventional, *groups) if "pytest" in str(groups[name])]
    return next(iter(with_pytest or conventional), None)


def _propose_node(repository: _Repository) -> _Commands | None:
    package = repository.parse_file("package.json", json.loads)
    if not package or not isinstance(package, dict):
        return None
    declared = str(package.get("packageManager", "")).partition("@")[0]
    candidates = [value for path, value in _NODE_LOCK_FILES.items() if path in repository.paths]
    if candidates:
        program, setup = next((item for item in candidates if item[0] == declared), candidates[0])
    elif declared in ("pnpm", "yarn", "bun"):
        program, setup = declared, f"{declared} install"
    else:
        has_packages = any(map(package.get, ("dependencies", "devDependencies", "workspaces")))
        program, setup = "npm", "npm install --no-package-lock" if has_packages else ""
    if program == "yarn" and "__metadata:" in repository.read_text("yarn.lock"):
        setup = "yarn install --immutable"
    if script := _get_test_script(package):
        verify = "npm test" if program == "npm" else f"{program} run test"
        # react-scripts watches for changes unless CI is set.
        return _Commands(
            program, setup, f"CI=true {verify}" if "react-scripts" in script else verify
        )
    verify = ""
    if program == "npm" and package.get("workspaces"):
        verify = "npm test --workspaces --if-present"
    elif program == "pnpm" and "pnpm-workspace.yaml" in repository.paths:
        verify = "pnpm --recursive run test"
    members = [
        repository.parse_file(path, json.loads)
        for path in repository.paths
        if verify and path.endswith("/package.json")
    ]
    # The recursive command also runs a member's placeholder, which fails.
    tested = [member for member in members if get_nested(member, "scripts", "test")]
    return _Commands(
        program, setup, verify if tested and all(map(_get_test_script, tested)) else ""
    )


def _get_test_script(package: Any) -> str:
    """Return the `test` script of a package.json, unless it is a placeholder or never exits."""
    script = get_nested(package, "scripts", "test")
    unusable = r"no test specified|^(echo [^&;|]*|true|exit 0)$|--watch(All)?(\s|$)"
    return script if isinstance(script, str) and not re.search(unusable, script) else ""


def _propose_make(repository: _Repository) -> _Commands | None:
    text = next(
        filter(None, map(repository.read_text, ("GNUmakefile", "makefile", "Makefile"))), ""
    )
    for target in ("test", "check"):
        if re.search(rf"^([\w-]+ +)*{target}( +[\w-]+)* *:(?!:?=)", text, re.MULTILINE):
            return _Commands("make", verify=f"make {target}")
    return None
