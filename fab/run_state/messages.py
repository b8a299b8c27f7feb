"""The messages of `fab message`: numbered files that never change.

Nothing marks a file as delivered. An attempt's record has the number of messages that its
conversation has received, and is saved atomically with the launch.
"""

from itertools import count, takewhile
from pathlib import Path

from fab.project import Project
from supervisor.storage import files


def get_messages_dir(project: Project, change_id: str) -> Path:
    """Return the directory with `1.md`, `2.md` and so on."""
    return project.run_dir / "messages" / change_id


def read_messages(project: Project, change_id: str) -> list[str]:
    """Return the messages to the change `change_id`, oldest first."""
    directory = get_messages_dir(project, change_id)
    paths = takewhile(Path.exists, (directory / f"{number}.md" for number in count(1)))
    return [files.read_text(path) for path in paths]


def append_message(project: Project, change_id: str, text: str) -> int:
    """Store `text` as the next message to the change `change_id`, and return its number."""
    files.create_private_directory(project.run_dir)
    (directory := get_messages_dir(project, change_id)).mkdir(parents=True, exist_ok=True)
    with files.lock_file(project.run_dir / "messages.lock"):
        number = len(read_messages(project, change_id)) + 1
        files.write_atomic(directory / f"{number}.md", text, files.PRIVATE_MODE)
    return number
