"""The size of a change, which selects its route through the pipeline."""

from enum import StrEnum

from fab.change.resolve import Change
from fab.change.stages import StageEvent
from fab.change.status import Status
from fab.stage import STAGES, Stage
from supervisor.errors import FabError


class Size(StrEnum):
    """A value of the status file's `size` key."""

    PATCH = "patch"
    STANDARD = "standard"
    DEEP = "deep"


def parse_size(name: str) -> Size:
    """Return the size called `name`, ignoring case, or raise FabError with the valid names."""
    try:
        return Size(name.strip().lower())
    except ValueError:
        raise FabError(f"unknown size {name!r}; use one of {', '.join(Size)}") from None


def get_size(status: Status) -> Size:
    """Return the size in `status`, which defaults to `standard`."""
    return parse_size(str(status.fields.get("size") or Size.STANDARD))


def set_size(change: Change, size: Size) -> None:
    """Store `size` in the status file of `change`."""
    from fab.change.status_transaction import edit_status

    with edit_status(change) as transaction:
        transaction.fields["size"] = size.value


def skip_hydrate(change: Change, summary: str, driver: str) -> None:
    """Skip hydrate alone, and store `summary` as it would. Later stages stay pending."""
    from fab.change.stage_events import apply_event
    from fab.change.status_transaction import edit_status
    from fab.formats import get_formats

    with edit_status(change) as transaction:
        original, formats = transaction.original, get_formats(change.project)
        apply_event(transaction, StageEvent.SKIP, Stage.HYDRATE, formats, driver=driver)
        later_stages = STAGES[Stage.HYDRATE.position + 1 :]
        transaction.merge_fields(
            "progress", {stage.value: original.progress[stage].value for stage in later_stages}
        )
        transaction.fields["summary"] = original.summary or summary
