"""The lessons of a repository. Each is one file, so writers need no lock."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fab.project import Project
from supervisor.errors import FabError
from supervisor.storage import files


class Lesson(NamedTuple):
    """`summary` is that of the apply after which the gate passed. Every field is redacted."""

    id: str
    fingerprint: str
    command: str
    error: str
    summary: str
    change: str
    created_at: str


def save_lesson(project: Project, lesson: Lesson) -> None:
    """Write `lesson`, replacing one with the same id."""
    files.create_private_directory(project.run_dir)
    _get_directory(project).mkdir(mode=0o700, exist_ok=True)
    text = json.dumps(lesson._asdict()) + "\n"
    files.write_atomic(_get_path(project, lesson), text, files.PRIVATE_MODE)


def list_lessons(
    project: Project, fingerprint: str = "*", on_unreadable: Callable[[Path], None] | None = None
) -> list[Lesson]:
    """Return the lessons with `fingerprint`, newest first.

    A file that cannot be read is omitted, and passed to `on_unreadable`.
    """
    entries = []
    for path in _get_directory(project).glob(f"{fingerprint}-*.json"):
        try:
            data = json.loads(path.read_bytes())
            lesson = Lesson(
                *(
                    str(data[name] or "").encode(errors="replace").decode()
                    for name in Lesson._fields
                )
            )
            if path == _get_path(project, lesson):
                entries.append((lesson.created_at, path.stat().st_mtime_ns, lesson))
        except OSError, ValueError, KeyError, TypeError, RecursionError:
            if on_unreadable:
                on_unreadable(path)
    return [lesson for *_, lesson in sorted(entries, reverse=True)]


def find_lessons(project: Project, reference: str) -> list[Lesson]:
    """Return the lessons whose id or fingerprint is `reference`, or raise FabError."""
    key = reference.strip().lower()
    if lessons := [each for each in list_lessons(project) if key in (each.id, each.fingerprint)]:
        return lessons
    raise FabError(f'no lesson has the id or fingerprint "{reference}"; see `fab lessons list`')


def delete_lesson(project: Project, lesson: Lesson) -> None:
    """Delete the file of `lesson`, if it exists."""
    _get_path(project, lesson).unlink(missing_ok=True)


def _get_directory(project: Project) -> Path:
    return project.run_dir / "lessons"


def _get_path(project: Project, lesson: Lesson) -> Path:
    return _get_directory(project) / f"{lesson.fingerprint}-{lesson.id}.json"
