"""The parameters that tools share, and the result of each tool. Every text and list is bounded."""

from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

MAX_PAGE_CHARS = 20_000
MAX_FIELD_CHARS = 4_000
MAX_LINE_CHARS = 300
MAX_ITEMS = 100

ChangeRef = Annotated[str, Field(description="A change's id, directory name, or part of the name.")]
Offset = Annotated[int, Field(ge=0, description="The `next_offset` of the previous page.")]


def _replace_surrogates(text: str) -> str:
    """Replace the undecodable bytes in `text`, which JSON cannot represent."""
    return text.encode(errors="replace").decode()


def _create_limit(max_chars: int) -> AfterValidator:
    return AfterValidator(
        lambda text: text if len(text) <= max_chars else f"{text[: max_chars - 1]}…"
    )


type Utf8Text = Annotated[str, BeforeValidator(_replace_surrogates)]
type Line = Annotated[Utf8Text, _create_limit(MAX_LINE_CHARS)]
type Paragraph = Annotated[Utf8Text, _create_limit(MAX_FIELD_CHARS)]


class TextPage(BaseModel):
    """A part of a text. `next_offset` is null on the last page."""

    text: Utf8Text
    total_chars: int
    next_offset: int | None

    @classmethod
    def create_page(cls, text: str, offset: int, **fields: object) -> Self:
        """Return the page of `text` that starts at `offset`, with the `fields` of a subclass."""
        end = offset + MAX_PAGE_CHARS
        page = {"text": text[offset:end], "next_offset": get_next_offset(end, len(text))}
        return cls.model_validate(page | fields | {"total_chars": len(text)})


def get_next_offset(end: int, total_count: int) -> int | None:
    """Return `end`, or None if no item follows it."""
    return end if end < total_count else None


class ChangeRow(BaseModel, from_attributes=True):
    """One row of `fab top`."""

    change: Line
    name: Line
    stage: Line
    state: Line
    needs_attention: bool
    reason: Line
    cost_usd: float | None


class ChangeList(BaseModel):
    """A page of changes. `cursor` makes `wait_for_news` report what happened after the listing."""

    changes: list[ChangeRow]
    total_count: int
    next_offset: int | None
    cursor: int


class StopDetails(BaseModel, from_attributes=True):
    """Why a change stopped. With the code `question`, `evidence` is the question."""

    code: str
    reason: Paragraph
    evidence: Paragraph


class ChangeStatus(BaseModel):
    """A change's progress. `stage`, `state` and `progress` are empty if it is in the ledger."""

    change: Line
    name: Line
    stage: str
    state: str
    progress: dict[str, str]
    summary: Paragraph
    has_live_run: bool
    is_landed: bool
    is_archived: bool
    rework_count: int
    stop: StopDetails | None


class ChangedFile(BaseModel, from_attributes=True):
    """One file of a diff."""

    path: Line
    status: str
    insertions: int
    deletions: int


class DiffPage(TextPage):
    """A page of a patch. Only the first page lists files, and at most 100 of `file_count`."""

    state: str
    head: str
    file_count: int
    files: list[ChangedFile]


class LogTail(BaseModel):
    """The end of a worker's log."""

    stage: Line
    text: Utf8Text
    is_truncated: bool


class EventItem(BaseModel):
    """One event of a run."""

    ts: Line
    event: Line
    change: Line
    message: Line


class EventPage(BaseModel):
    """The events after a cursor, none on a timeout. Pass `cursor` to the next call."""

    events: list[EventItem]
    cursor: int
    has_live_run: bool


class AddedChange(BaseModel):
    """A change. `created` is false if the same request already had it."""

    change: Line
    name: Line
    created: bool
    is_archived: bool


class StartedRun(BaseModel):
    """A background run. `cursor` makes `wait_for_news` report it from its start."""

    pid: int
    log_path: Utf8Text
    warnings: Paragraph
    cursor: int


class Acknowledgement(BaseModel):
    """A recorded request. If `needs_run` is true, the change continues only after `start_run`."""

    change: Line
    needs_run: bool


class BusResult(BaseModel, from_attributes=True):
    """A result on the bus, without its payload."""

    id: Line
    agent: Line
    summary: Paragraph
    size_bytes: int


class BusManifest(BaseModel):
    """A page of results, oldest first."""

    results: list[BusResult]
    total_count: int
    next_offset: int | None
