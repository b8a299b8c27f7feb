"""Isolation of a worktree from the checkout, so that its commands exercise its own code.

`checkout` and `worktree` are the top-level directories of two git trees. The worktree may be
inside the checkout.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from fab.execution import python_commands, python_installs
from fab.execution.python_installs import PackageLink
from fab.worktrees.managed import Worktree
from fab.worktrees.slots import read_slot_variables
from supervisor.errors import FabError
from supervisor.git import Git

# Unset if the value is inside the checkout, together with the variables that describe it.
_ENVIRONMENT_VARIABLES = {
    "VIRTUAL_ENV": ("VIRTUAL_ENV_PROMPT", "POETRY_ACTIVE", "PIPENV_ACTIVE"),
    "CONDA_PREFIX": ("CONDA_DEFAULT_ENV", "CONDA_PROMPT_MODIFIER", "CONDA_SHLVL"),
    "PYTHONHOME": (),
    "UV_PYTHON": (),
    "PIP_PYTHON": (),
}
# Unset if the value is any absolute path: uv and cargo overwrite one tree's build with another's.
_OUTPUT_VARIABLES = ("UV_PROJECT_ENVIRONMENT", "CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR")
# Each entry inside the checkout is replaced by the same relative path in the worktree.
_PATH_VARIABLES = frozenset(
    """
    PATH PWD INIT_CWD PYTHONPATH MYPYPATH UV_PROJECT NODE_PATH npm_config_local_prefix GOWORK
    GOPATH GOBIN CARGO_TARGET_DIR CARGO_BUILD_TARGET_DIR CARGO_MANIFEST_DIR BUNDLE_GEMFILE RUBYLIB
    PERL5LIB CLASSPATH CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH
    DYLD_LIBRARY_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH COMPOSE_FILE PIXI_PROJECT_ROOT
    PIXI_PROJECT_MANIFEST
    """.split()  # noqa: SIM905
)
_PYTHON_REMEDY = (
    "Give each worktree its own environment in fab/project/config.yaml: for example run.setup "
    "`python3 -m venv .venv && .venv/bin/pip install -e . pytest` with run.verify "
    "`.venv/bin/pytest`, or run.setup `uv sync` with run.verify `uv run pytest`"
)


def build_environment(tree: Worktree) -> dict[str, str | None]:
    """Return the variables to change so that a process in `tree` shares nothing with others."""
    overrides = build_environment_overrides(tree.checkout.top_level, tree.top_level, os.environ)
    # Without its `.git` file, git would otherwise use a repository above the worktree.
    ceilings = (os.environ.get("GIT_CEILING_DIRECTORIES"), str(tree.top_level.parent))
    overrides["GIT_CEILING_DIRECTORIES"] = os.pathsep.join(filter(None, ceilings))
    return overrides | read_slot_variables(tree.state_directory)


def build_environment_overrides(
    checkout: Path, worktree: Path, environ: Mapping[str, str]
) -> dict[str, str | None]:
    """Return the variables of `environ` to change for a process in `worktree`. None unsets one."""
    trees = _Trees(_resolve_path(checkout), _resolve_path(worktree), environ.get("HOME", ""))
    overrides: dict[str, str | None] = {}
    if trees.checkout == trees.worktree:
        return overrides
    for name in _OUTPUT_VARIABLES:
        if os.path.isabs(environ.get(name, "")):
            overrides[name] = None
    for name, related_names in _ENVIRONMENT_VARIABLES.items():
        if (value := environ.get(name)) and _relocate_path(value, trees) != value:
            overrides |= {key: None for key in (name, *related_names) if key in environ}
    for name in _PATH_VARIABLES:
        if value := environ.get(name):
            entries = (_relocate_path(entry, trees) for entry in value.split(os.pathsep))
            if (relocated := os.pathsep.join(entries)) != value:
                overrides[name] = relocated
    return overrides


def check_editable_installs(
    checkout: Path, environ: Mapping[str, str], *, commands: Sequence[str], setup: str
) -> None:
    """Raise FabError if `commands`, run in a worktree after `setup`, would import from `checkout`.

    Also raise it if either would install a worktree's code into an environment that is shared.
    Shell commands are inspected, not the scripts that they call.
    """
    checkout = _resolve_path(checkout)
    # A worktree that does not exist, as every path in a new one is before `setup` creates it.
    worktree = checkout / ".git" / "fab-absent-worktree"
    overrides = build_environment_overrides(checkout, worktree, environ)
    isolated = {name: value for name, value in {**environ, **overrides}.items() if value}
    usage = python_commands.analyze_commands(setup, commands, isolated, worktree)
    if usage.shared_installs:
        command, environment = usage.shared_installs[0]
        raise FabError(
            f"`{command}` would install each worktree's code into {environment}, which the "
            f"checkout and the other worktrees share. {_PYTHON_REMEDY}"
        )
    # Starting an interpreter through a version manager's shim takes over 100 ms.
    if not Git(checkout).try_run(
        "ls-files", "--recurse-submodules", "--", "*.py", "*pyproject.toml"
    ):
        return
    interpreters = usage.interpreters
    if not setup and usage.searches_path:
        # The activated environment is removed from PATH, and no run.setup replaces it.
        interpreters = [*python_commands.find_interpreters(environ.get("PATH", "")), *interpreters]
    shadowed = {_resolve_path(checkout / entry) for entry in usage.import_paths}
    for link in python_installs.find_interpreter_links(interpreters, isolated, checkout):
        if not shadowed.issuperset(link.import_paths) and _is_tracked(link.target, checkout):
            raise FabError(
                f"{link.package} is an editable install of {link.target} (see {link.source}), so "
                f"a worktree needs its own install, or verification would import the checkout's "
                f"code instead of the change's. {_PYTHON_REMEDY}"
            )


def check_worktree_links(checkout: Path, worktree: Path, outputs: Sequence[str]) -> None:
    """Raise FabError if a package of the project resolves from `worktree` to `checkout`.

    `outputs` are the worktree-relative paths that run.copy and run.setup created. Call this even
    if there are none, since node also searches the directories above the worktree.
    """
    checkout, worktree = _resolve_path(checkout), _resolve_path(worktree)

    def reject_links(links: Iterator[PackageLink], remedy: str) -> None:
        for link in links:
            if not link.target.is_relative_to(worktree) and _is_tracked(link.target, checkout):
                raise FabError(
                    f"{link.package} resolves to {link.target} (through {link.source}), so "
                    f"verification would test the checkout's code instead of the change's. {remedy}"
                )

    install = "install the packages in each worktree with run.setup, for example `npm ci`"
    for directory in _list_output_directories(worktree, outputs):
        name = directory.relative_to(worktree)
        remedy = f"Do not copy or link {name} with run.copy or run.setup"
        if directory.name == "node_modules":
            reject_links(_find_node_links(directory), f"{remedy}; {install}")
        elif (directory / "pyvenv.cfg").is_file():
            links = python_installs.find_environment_links(directory)
            reject_links(links, f"{remedy}. {_PYTHON_REMEDY}")
    for parent in worktree.parents:
        inherited = (
            link
            for link in _find_node_links(parent / "node_modules")
            if not (worktree / "node_modules" / link.package).exists()
        )
        reject_links(inherited, f"To prevent that, {install}")


class _Trees(NamedTuple):
    checkout: Path
    worktree: Path
    home: str


def _resolve_path(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def _relocate_path(entry: str, trees: _Trees) -> str:
    """Return the path in the worktree that corresponds to `entry`, or `entry` if none does."""
    relative = _find_relative_path(entry, trees.checkout, trees.home)
    if relative is None or str(trees.checkout / relative).startswith(f"{trees.worktree}/"):
        return entry
    return entry if trees.checkout / relative == trees.worktree else str(trees.worktree / relative)


@lru_cache(maxsize=1024)
def _find_relative_path(entry: str, checkout: Path, home: str) -> Path | None:
    """Return `entry` relative to `checkout`, if it is inside it or a symlink leads there.

    A symlink that leads out again is not followed: `.venv` may link to a directory elsewhere.
    """
    if not os.path.isabs(entry):
        return None
    path = Path(os.path.normpath(entry))
    if home and path.is_relative_to(home) and _resolve_path(home).is_relative_to(checkout):
        # The checkout contains HOME, whose ~/.local and ~/.cargo are not the project's.
        directory_name = path.relative_to(home).as_posix().partition("/")[0]
        if directory_name.startswith(".") and directory_name not in (".", ".venv"):
            return None
    for prefix in (*reversed(path.parents), path):
        if (resolved := _resolve_path(prefix)).is_relative_to(checkout):
            relative = resolved.relative_to(checkout) / path.relative_to(prefix)
            return None if relative.parts[:1] == (".git",) else relative
    return None


def _is_tracked(path: Path, checkout: Path) -> bool:
    """Return True if `path` has tracked files, unlike a dependency in an ignored directory."""
    if not path.is_relative_to(checkout):
        return False
    pathspec = f":(literal){path.relative_to(checkout)}"
    return bool(Git(checkout).try_run("ls-files", "--recurse-submodules", "--", pathspec))


def _list_output_directories(worktree: Path, outputs: Sequence[str]) -> list[Path]:
    """Return the directories, at or near `outputs`, that may hold installed packages."""
    names = {".venv", "node_modules"}
    for output in outputs:
        head, separator, _ = f"/{output}/".partition("/node_modules/")
        if separator:
            names.add(f"{head}/node_modules".lstrip("/"))
        elif os.path.basename(output) == "pyvenv.cfg":
            names.add(os.path.dirname(output))
        else:
            names |= {output, f"{output}/.venv", f"{output}/node_modules"}
    return sorted({worktree / name for name in names if os.path.isdir(worktree / name)})


def _find_node_links(node_modules: Path) -> Iterator[PackageLink]:
    """Yield the packages that are symlinks to source, as those of a workspace are."""
    for path in (*node_modules.glob("[!.@]*"), *node_modules.glob("@*/*")):
        if path.is_symlink() and "node_modules" not in (target := _resolve_path(path)).parts:
            yield PackageLink(str(path.relative_to(node_modules)), target, path)
