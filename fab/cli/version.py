"""`fab --version`."""

from contextlib import suppress

from fab import __version__
from fab.project import VERSION_PIN_FILE, find_project
from supervisor.storage import files
from supervisor.text import truncate_line


def print_version() -> None:
    """Print fab's version and, inside a project, the fab-kit version that the project pins."""
    print(f"fab version {__version__}")
    with suppress(FileNotFoundError):
        project = find_project()
        if project and (pin := truncate_line(files.read_text(project.root / VERSION_PIN_FILE))):
            print(f"project: {pin}")
