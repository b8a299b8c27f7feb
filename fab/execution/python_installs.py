"""Discovery of the editable installs in a Python environment."""

import json
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

_PRINT_SITE_DIRECTORIES = (
    "import site; user = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE); "
    "print('\\n'.join(site.getsitepackages() + user))"
)
_FINDER_PATH = re.compile(r"""['"](/[^'"\n]+)['"]""")
_PACKAGE_NAME = re.compile(r"(?:__editable__|_editable_impl)?[._]*(.+?)(?:-\d.*|_\d.*_finder)?")


class PackageLink(NamedTuple):
    """The file `source` makes `package` resolve to the directory `target`."""

    package: str
    target: Path
    source: Path

    @property
    def import_paths(self) -> list[Path]:
        """The PYTHONPATH entries that together take precedence over this install."""
        is_project = (self.target / "src").is_dir() and self.source.suffix != ".pth"
        if is_project:
            return [self.target / "src"]
        return [self.target.parent if self.source.suffix == ".py" else self.target]


def find_interpreter_links(
    interpreters: Iterable[Path], environ: Mapping[str, str], working_directory: Path
) -> Iterator[PackageLink]:
    """Yield the editable installs that `interpreters` can import, user site included."""
    distinct = {(path.parent, os.path.realpath(path)): path for path in interpreters}
    for interpreter in distinct.values():
        # An interpreter that does not run imports nothing.
        with suppress(OSError, subprocess.SubprocessError):
            output = subprocess.check_output(
                [interpreter, "-B", "-c", _PRINT_SITE_DIRECTORIES],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=working_directory,
                env=environ,
                timeout=30,
            )
            for line in os.fsdecode(output).splitlines():
                yield from _find_site_links(Path(line))


def find_environment_links(environment: Path) -> Iterator[PackageLink]:
    """Yield the editable installs of a virtual environment, and of those that its scripts run.

    The scripts of a copied environment still name the original's interpreter.
    """
    scripts = {
        interpreter.parent.parent: script
        for script in environment.glob("bin/*")
        if (interpreter := read_script_interpreter(script))
    }
    for prefix, script in (scripts | {environment: environment}).items():
        for directory in prefix.glob("lib/*/site-packages"):
            for link in _find_site_links(directory):
                yield link if prefix == environment else link._replace(source=script)


def read_script_interpreter(script: Path) -> Path | None:
    """Return the Python that a script's shebang names, or pip's `exec` line for a long path."""
    try:
        with script.open("rb") as file:
            header = os.fsdecode(file.read(1024))
    except OSError:
        return None
    match = re.match(r"""#!(?:/bin/sh\n'''exec' ['"]?| *)(/[^\n'"]*/python[\d.t]*)['"\s]""", header)
    return Path(match[1]) if match else None


def _find_site_links(directory: Path) -> Iterator[PackageLink]:
    patterns = ("*.dist-info/direct_url.json", "*.egg-link", "*.pth", "__editable__*.py")
    for source in (path for pattern in patterns for path in directory.glob(pattern)):
        name = (source.parent if source.suffix == ".json" else source).stem
        match = _PACKAGE_NAME.fullmatch(name)
        for target in _read_targets(source):
            resolved = Path(os.path.realpath(directory / target))
            yield PackageLink(match[1] if match else name, resolved, source)


def _read_targets(source: Path) -> list[str]:
    """Return the paths that one metadata file adds to the import system; none if it is invalid."""
    try:
        text = source.read_text(encoding="utf-8-sig", errors="replace")
        if source.suffix == ".json":
            match json.loads(text):
                case {"dir_info": {"editable": True}, "url": str(url)}:
                    return [unquote(urlsplit(url).path)]
            return []
    except OSError, ValueError:
        return []
    if source.suffix == ".py":
        return _FINDER_PATH.findall(text)
    lines = (line.strip() for line in text.splitlines() if "\0" not in line)
    return [line for line in lines if line and not line.startswith(("#", "import ", "import\t"))]
