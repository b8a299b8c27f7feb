"""Static analysis of which Python environments shell commands use and install into."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from fab.execution.python_installs import read_script_interpreter

_PYTHON = re.compile(r"python[\d.t]*")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_PREFIX = re.compile(r"env|exec|export|time|timeout|nice|if|then|else|do|!|\{|\d[\d.]*[smh]?")
_NON_PYTHON = re.compile(
    r"cd|echo|set|test|\[|true|false|exit|fi|done|\}|cat|grep|tee|tail|head|rm|mkdir|cp|ln|git"
    r"|node|npm|npx|pnpm|yarn|bun|cargo|go|ruff"
)
_CREATES_ENVIRONMENT = re.compile(r"-m venv\b|\bvirtualenv\b|\buv (venv|sync)\b")
# These run in an environment of the directory that they are started in.
_MANAGERS = ("uv", "uvx", "tox", "nox", "hatch", "pixi", "docker", "podman")
# These do too, unless a virtual environment is active.
_ACTIVE_MANAGERS = ("poetry", "pdm", "pipenv")


@dataclass
class InterpreterUsage:
    """The Python environments outside the worktree that commands use.

    `shared_installs` pairs a command with the environment that it installs local code into.
    `searches_path` is whether a command takes its Python from the inherited PATH.
    `import_paths` are the worktree-relative PYTHONPATH entries that every such command has.
    """

    interpreters: list[Path] = field(default_factory=list)
    shared_installs: list[tuple[str, str]] = field(default_factory=list)
    searches_path: bool = False
    import_paths: set[str] = field(default_factory=set)


def analyze_commands(
    setup: str, commands: Sequence[str], environ: Mapping[str, str], worktree: Path
) -> InterpreterUsage:
    """Analyze `setup`, then `commands`, as run with `environ` in a `worktree` not yet created."""
    usage, import_paths = InterpreterUsage(), []
    has_environment = False
    for words, variables in _split_commands(setup, environ, worktree):
        _record_install(usage, words, variables, worktree, has_environment=has_environment)
        has_environment |= bool(_CREATES_ENVIRONMENT.search(" ".join(words)))
    invocations = [
        (words, variables)
        for command in commands
        for words, variables in _split_commands(command, environ, worktree)
        if not _NON_PYTHON.fullmatch(os.path.basename(words[0]))
    ]
    if not invocations and not has_environment:
        # A plan adds verification commands of its own, which are not known yet.
        invocations = [(["python3"], dict(environ))]
    for words, variables in invocations:
        _record_install(usage, words, variables, worktree, has_environment=bool(setup))
        interpreters = _resolve_interpreters(words, variables, worktree, bool(setup))
        if interpreters is not None:
            usage.interpreters += interpreters
            usage.searches_path |= variables.get("PATH") == environ.get("PATH")
            entries = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
            import_paths.append(
                {
                    os.path.relpath(worktree / entry, worktree)
                    for entry in entries
                    if (worktree / entry).is_relative_to(worktree)
                }
            )
    usage.import_paths = set.intersection(*import_paths) if import_paths else set()
    return usage


def find_interpreters(search_path: str) -> list[Path]:
    """Return what `python` and `python3` resolve to on `search_path`."""
    paths = (shutil.which(name, path=search_path) for name in ("python", "python3"))
    return [Path(path) for path in paths if path]


def _split_commands(
    script: str, environ: Mapping[str, str], worktree: Path
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Yield the words of each simple command in `script`, and the variables that it runs with."""
    exported = {**environ, "PWD": str(worktree)}
    text = script.replace("\\\n", " ").replace("$(pwd)", "$PWD").replace("\n", "\n;")
    lexer = shlex.shlex(re.sub(r"\d?>&\d", "", text), posix=True, punctuation_chars="();|&")
    lexer.whitespace_split = True
    try:
        tokens = list(lexer)
    except ValueError:
        tokens = script.split()
    for is_operator, group in groupby(tokens, lambda token: not token.strip("();|&")):
        if is_operator:
            continue
        words, variables = [_expand_word(word, exported) for word in group], dict(exported)
        while words and (_ASSIGNMENT.fullmatch(words[0]) or _PREFIX.fullmatch(words[0])):
            name, separator, value = words.pop(0).partition("=")
            if separator:
                variables[name] = value
        if not words:
            exported = variables
        elif words[0] in (".", "source") and words[1:] and words[1].endswith("bin/activate"):
            directory = (worktree / words[1]).parent
            exported["VIRTUAL_ENV"] = str(directory.parent)
            exported["PATH"] = f"{directory}{os.pathsep}{exported.get('PATH', '')}"
        elif words[0] in ("sh", "bash") and words[2:] and words[1].endswith("c"):
            yield from _split_commands(words[2], variables, worktree)
        else:
            yield words, variables


def _expand_word(word: str, variables: Mapping[str, str]) -> str:
    word = re.sub(r"^~(?=/)", "$HOME", word)
    return re.sub(r"\$\{?(\w+)\}?", lambda match: variables.get(match[1], ""), word)


def _resolve_interpreters(
    words: Sequence[str], variables: Mapping[str, str], worktree: Path, has_environment: bool
) -> list[Path] | None:
    """Return the interpreters that a command may run, or None if it uses the worktree's own."""
    program, search_path = words[0], variables.get("PATH", "")
    name = os.path.basename(program)
    if name in _ACTIVE_MANAGERS or (name == "uv" and "--active" in words):
        active = _get_active_environment(variables, worktree)
        return [Path(active, "bin", "python")] if active else None
    if name in _MANAGERS:
        return None
    if "/" in program:
        path = worktree / program
        if _is_own_scripts_directory(path.parent, worktree):
            return None
    else:
        path = Path(shutil.which(program, path=search_path) or worktree)
    if (has_environment or "VIRTUAL_ENV" in variables) and not os.path.isabs(program):
        # A `.venv/bin` of the worktree that precedes every Python on PATH is run.setup's to create.
        for entry in search_path.split(os.pathsep):
            if _is_own_scripts_directory(worktree / entry, worktree):
                return None
            if shutil.which("python3", path=entry):
                break
    if _PYTHON.fullmatch(name) and path != worktree:
        return [path]
    interpreter = read_script_interpreter(path)
    return [interpreter] if interpreter else find_interpreters(search_path)


def _is_own_scripts_directory(directory: Path, worktree: Path) -> bool:
    """Return True for a directory like the worktree's `.venv/bin`, but not its top-level `bin`."""
    normalized = Path(os.path.normpath(directory))
    return normalized.name == "bin" and worktree in normalized.parent.parents


def _get_active_environment(variables: Mapping[str, str], worktree: Path) -> str | None:
    """Return the activated environment, unless it is the worktree's own or conda's base."""
    is_base = variables.get("CONDA_DEFAULT_ENV") == "base"
    active = variables.get("VIRTUAL_ENV") or (None if is_base else variables.get("CONDA_PREFIX"))
    return active if active and not (worktree / active).is_relative_to(worktree) else None


def _record_install(
    usage: InterpreterUsage,
    words: Sequence[str],
    variables: Mapping[str, str],
    worktree: Path,
    *,
    has_environment: bool,
) -> None:
    """Add the command to `usage.shared_installs` if it installs local code outside `worktree`."""
    name, text = os.path.basename(words[0]), " ".join(words)
    environment = None
    if name in _ACTIVE_MANAGERS:
        if {"install", "sync"} & set(words[1:2]) and "--no-root" not in words:
            environment = _get_active_environment(variables, worktree)
    elif name == "uv" and "--active" in words:
        environment = _get_active_environment(variables, worktree)
    elif not _is_local_install(text):
        return
    elif name == "uv":
        if option := re.search(r" (?:-p|--python)[ =](\S*/\S*|\.venv)", text):
            environment = None if (worktree / option[1]).is_relative_to(worktree) else option[1]
        elif "--system" in words:
            environment = "the system's Python"
        elif words[1] == "pip":
            environment = _get_active_environment(variables, worktree)
    elif interpreters := _resolve_interpreters(words, variables, worktree, has_environment):
        environment = f"the environment of {interpreters[0]}"
    if environment:
        usage.shared_installs.append((text, environment))


def _is_local_install(command: str) -> bool:
    if re.search(r" (--target|-t|--prefix|--root|--dry-run)\b", command):
        return False
    arguments = re.search(r"\bpip[\d.]* (?:-\S+ )*install( .*)", command)
    if not arguments:
        return bool(re.search(r"\bsetup\.py (develop|install)\b", command))
    requirements = re.sub(
        r" (-r|-c|-f|--requirement|--constraint|--find-links) \S+", "", arguments[1]
    )
    local = r" (-q?e[ .]|--editable\b)(?! ?git\+)| \.(\[|\s|$|/(?!\S*\.(whl|gz)))"
    return bool(re.search(local, requirements))
