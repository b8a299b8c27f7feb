"""Finding the credentials of the user's `run.copy` files in added lines, whatever their format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fab.config.cascade import Config
from fab.integrity.diff import FileDiff
from fab.project import Project
from fab.worktrees.outputs import list_copied_files
from supervisor.errors import FabError
from supervisor.git import Git
from supervisor.storage import files

_MAX_FILE_BYTES = 1 << 20
# The other files of a copied directory are data, whose values a change may well quote.
_SETTINGS = re.compile(r"secret|credential|token|passw|config|settings|\.env\b|\.key$", re.I)
# A shorter value, such as `postgres`, is too likely to occur by chance.
_CREDENTIAL = re.compile(
    r"(?:key(?:_base)?|token|secret|passw(?:or)?d|_pass|credentials?)[\"']?[ \t]*[=:][ \t]*[\"']?"
    r"([^\s\"',]{12,})|://[^\s/:@]*:([^\s/@]{12,})@",
    re.I,
)


def list_copy_sources(checkout: Project, config: Config) -> Iterator[Path]:
    """Yield the files that match `run.copy`, and the settings files in directories that do."""
    root = checkout.root
    for path in (path for each in config.get("run.copy") or () for path in root.glob(each)):
        if path.is_dir():
            contents = list_copied_files(root, [f"{path.relative_to(root)}/"])
            yield from (each for each in contents if _SETTINGS.search(str(each.relative_to(root))))
        else:
            yield path


def read_copied_values(sources: Iterable[Path]) -> dict[str, str]:
    """Map each credential in the files `sources` to a description that omits it."""
    kinds: dict[str, str] = {}
    for source in sources:
        with suppress(FabError, OSError):
            text = files.read_text(source, _MAX_FILE_BYTES)
            # A file such as `master.key` has a value and no name.
            is_bare_value = re.fullmatch(r"[\w+/.-]+=*\s*", text)
            matches = _CREDENTIAL.finditer(f"{source.name}={text}" if is_bare_value else text)
            kinds |= {match[1] or match[2]: f"a value from {source.name}" for match in matches}
    return kinds


def is_committed(git: Git, revision: str, value: str) -> bool:
    """Return True if a file in `revision` has the longest line of `value`."""
    # The value goes through stdin, since other users can read a process's arguments.
    line = max(value.split("\n"), key=len)
    return git.run("grep", "-qF", "-f", "-", revision, stdin=line).returncode == 0


def find_copied_secrets(
    git: Git, base: str, sources: Iterable[Path], file_diffs: Sequence[FileDiff]
) -> list[str]:
    """Return each added line that has a credential of `sources` which the tree `base` lacks."""
    return [
        f"{file_diff.path}:{number} ({kind})"
        for value, kind in read_copied_values(sources).items()
        for file_diff in file_diffs
        for number, line in file_diff.added_lines
        if value in line and not is_committed(git, base, value)
    ]
