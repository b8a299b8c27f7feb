"""The results of one change, in `.fab-run/bus/<id>/`.

A result exists once its `R-001.json` does. Its `R-001.blob` is written first, so a kill leaves at
most an unreferenced blob, which the next post replaces.
"""

import hashlib
import json
import os
import re
import shutil
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from fab.bus.envelope import Envelope, PostedResult
from fab.change.resolve import (
    NoSuchChangeError,
    find_exact_matches,
    list_archived_changes,
    resolve_change,
)
from fab.project import Project
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files

# A post's key is hashed into its file's name, so that finding a duplicate opens no file.
_RECORD_NAME = re.compile(r"R-(\d+)(?:\.\w+)?\.json")


@dataclass(frozen=True)
class Channel:
    """A change's results, keyed by the change's id so that they survive renaming and archiving."""

    project: Project
    change_id: str

    @property
    def dir(self) -> Path:
        """The directory of the records and blobs."""
        return self.project.run_dir / "bus" / self.change_id

    def post_envelope(self, envelope: Envelope) -> PostedResult:
        """Store `envelope` under the next id, or return the existing result with its key."""
        key = envelope.key.encode(errors="surrogateescape")
        suffix = f".{hashlib.sha256(key).hexdigest()[:32]}.json" if key else ".json"
        with self._lock_channel():
            records = self._list_record_names()
            number = max(records, default=0) + 1
            posted = PostedResult(
                f"R-{number:03}",
                *(envelope.agent, envelope.summary, envelope.posted_at, len(envelope.payload)),
                *(envelope.sha256, envelope.key, envelope.inline_text),
            )
            for name in records.values() if key else ():
                if name.endswith(suffix):
                    return _check_duplicate(self._load_record(name), posted)
            self.dir.mkdir(mode=0o700, exist_ok=True)
            if posted.result is None:
                files.write_atomic(self.get_blob_path(posted), envelope.payload, files.PRIVATE_MODE)
            else:
                self.get_blob_path(posted).unlink(missing_ok=True)
            record = json.dumps(asdict(posted), indent=2) + "\n"
            files.write_atomic(self.dir / f"{posted.id}{suffix}", record, files.PRIVATE_MODE)
        return posted

    def list_results(self) -> list[PostedResult]:
        """Return every result, oldest first."""
        with self._lock_channel():
            return [
                self._load_record(name) for _, name in sorted(self._list_record_names().items())
            ]

    def read_result(self, result_id: str) -> tuple[PostedResult, bytes]:
        """Return a result and its payload. `R-001`, `r-1` and `1` are the same `result_id`."""
        number = re.fullmatch(r"(?:R-?)?(\d{1,9})", result_id, re.I)
        with self._lock_channel():
            name = self._list_record_names().get(int(number[1])) if number else None
            if name is None:
                raise FabError(
                    f'{self.change_id} has no result "{result_id}"; '
                    f"`fab bus manifest {self.change_id}` lists its results"
                )
            posted = self._load_record(name)
            if posted.result is not None:
                return posted, posted.result.encode()
            return posted, self.get_blob_path(posted).read_bytes()

    def clear_results(self) -> int:
        """Remove every result atomically and return the count. Ids and keys can then be reused."""
        discarded_directory = self.dir.with_name(f"{self.change_id}.cleared")
        with self._lock_channel():
            count = len(self._list_record_names())
            shutil.rmtree(discarded_directory, ignore_errors=True)
            with suppress(FileNotFoundError):
                self.dir.rename(discarded_directory)
                shutil.rmtree(discarded_directory)
        return count

    def get_blob_path(self, posted: PostedResult) -> Path:
        """Return the path of the payload of `posted`, if it is not stored inline."""
        return self.dir / f"{posted.id}.blob"

    def _lock_channel(self) -> AbstractContextManager[None]:
        files.create_private_directory(self.project.run_dir)
        self.dir.parent.mkdir(mode=0o700, exist_ok=True)
        return files.lock_file(self.dir.with_name(f"{self.change_id}.lock"))

    def _list_record_names(self) -> dict[int, str]:
        names = os.listdir(self.dir) if self.dir.is_dir() else []
        return {int(match[1]): match[0] for match in map(_RECORD_NAME.fullmatch, names) if match}

    def _load_record(self, name: str) -> PostedResult:
        path = self.dir / name
        with suppress(ValueError, TypeError, KeyError):
            fields = json.loads(files.read_text(path))
            field_types = PostedResult.__annotations__
            if all(
                isinstance(fields[field], field_type) for field, field_type in field_types.items()
            ):
                return PostedResult(**{field: fields[field] for field in field_types})
        raise BadFileError(path, "is not a result that fab wrote; remove it")


def get_channel(project: Project, ref: str) -> Channel:
    """Return the channel of change `ref` in `project` or its checkout, archive included."""
    try:
        change = resolve_change(project, ref)
    except NoSuchChangeError:
        if archived := find_exact_matches(list_archived_changes(project), ref):
            change = archived[0]
        elif project != project.checkout:
            return get_channel(project.checkout, ref)
        else:
            raise
    return Channel(project, change.id if change.id.isalnum() else change.name)


def _check_duplicate(earlier: PostedResult, new: PostedResult) -> PostedResult:
    if (earlier.agent, earlier.summary, earlier.sha256) != (new.agent, new.summary, new.sha256):
        raise FabError(f'the key "{new.key}" belongs to {earlier.id}, which differs; use another')
    return earlier
