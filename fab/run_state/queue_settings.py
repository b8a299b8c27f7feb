"""Whether the queue is paused, and the priorities that the user has given."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fab.project import Project
from fab.run_state.requests import get_requests_dir
from supervisor.errors import BadFileError
from supervisor.storage import files


class QueueSettings(BaseModel, defer_build=True):
    """A change with a higher value in `priorities`, by id, starts first. The default is 0."""

    paused: bool = False
    priorities: dict[str, int] = {}


def read_queue_settings(project: Project) -> QueueSettings:
    """Return the settings of the queue of `project`."""
    try:
        return QueueSettings.model_validate_json(_get_path(project).read_bytes())
    except FileNotFoundError:
        return QueueSettings.model_construct()
    except ValidationError:
        remedy = "delete it, which resumes the queue and resets the priorities"
        raise BadFileError(_get_path(project), f"is damaged; {remedy}") from None


@contextmanager
def edit_queue_settings(project: Project) -> Iterator[QueueSettings]:
    """Yield the settings, and write them back. Blocks."""
    files.create_private_directory(project.run_dir)
    get_requests_dir(project).mkdir(exist_ok=True)
    with files.lock_file(project.run_dir / "queue.lock"):
        yield (settings := read_queue_settings(project))
        text = json.dumps(settings.model_dump()) + "\n"
        files.write_atomic(_get_path(project), text, files.PRIVATE_MODE)


def _get_path(project: Project) -> Path:
    return get_requests_dir(project) / "queue.json"
