"""Operator notes, which persist facts across the loss of the operator's conversation."""

import time
from collections.abc import Sequence

from fab.operator.records import OperatorNote
from fab.operator.state import OperatorState, edit_state, serialize_record
from supervisor import timestamps
from supervisor.errors import FabError
from supervisor.storage import yaml
from supervisor.text import truncate_line

NOTE_KINDS = ("dependency_wait", "phase_plan", "coordination", "correction")
MAX_CHARACTERS = 500
MAX_RESOLVED = 50
OPEN_WARNING_THRESHOLD = 25
STALE_AFTER_S = 14 * 24 * 3600


def add_note(kind: str, text: str, refs: Sequence[str]) -> str:
    """Add a note and return its id. An id is never reused, even after its note is pruned."""
    if kind not in NOTE_KINDS:
        raise FabError(f'invalid --kind "{kind}" (valid: {", ".join(NOTE_KINDS)})')
    _validate_note_text(text)
    now = timestamps.format_timestamp()
    with edit_state() as state:
        used_ids = {note.id for note in state.notes}
        while (note_id := f"n{state.increment_counter('notes_seq')}") in used_ids:
            pass
        state.notes.append(OperatorNote(note_id, kind, text, tuple(refs), now, now))
    return note_id


def update_note(note_id: str, text: str) -> None:
    """Replace the text of the note `note_id`."""
    _validate_note_text(text)
    with edit_state() as state:
        index = _find_note_index(state, note_id)
        state.notes[index] = state.notes[index]._replace(
            text=text, updated_at=timestamps.format_timestamp()
        )


def resolve_note(note_id: str) -> None:
    """Mark `note_id` resolved, and prune all but the last `MAX_RESOLVED` resolved notes."""
    with edit_state() as state:
        index = _find_note_index(state, note_id)
        if not state.notes[index].is_resolved:
            state.notes[index] = state.notes[index]._replace(
                is_resolved=True, resolved_at=timestamps.format_timestamp()
            )
        for pruned_note in [note for note in state.notes if note.is_resolved][:-MAX_RESOLVED]:
            state.notes.remove(pruned_note)


def list_open_notes(state: OperatorState) -> list[OperatorNote]:
    """Return the unresolved notes of `state`."""
    return [note for note in state.notes if not note.is_resolved]


def hide_resolved_notes(state: OperatorState) -> OperatorState:
    """Return `state` without resolved notes. If it has none, its original text is preserved."""
    open_notes = list_open_notes(state)
    if open_notes == state.notes:
        return state
    return OperatorState(
        state.path, yaml.dump_document(state.fields | {"notes": serialize_record(open_notes)})
    )


def format_note_summary(note: OperatorNote) -> str:
    """Format `note` as one line that is safe in a terminal and in a YAML comment."""
    try:
        age_s = time.time() - timestamps.parse_timestamp(note.updated_at)
        age = f"{'⚠ ' * (age_s > STALE_AFTER_S)}{timestamps.format_duration(age_s)}"
    except ValueError:
        age = "?"
    parts = (note.id, note.kind, age, note.text.strip().partition("\n")[0])
    return truncate_line(" · ".join(parts), 2 * MAX_CHARACTERS)


def _validate_note_text(text: str) -> None:
    if not text.strip():
        raise FabError("the note is empty; provide the text to store")
    if len(text) > MAX_CHARACTERS:
        raise FabError(
            f"note text exceeds the {MAX_CHARACTERS}-character cap ({len(text)}); shorten it"
        )


def _find_note_index(state: OperatorState, note_id: str) -> int:
    for index, note in enumerate(state.notes):
        if note.id == note_id:
            return index
    raise FabError(f"no note {note_id}; see `fab operator note list --all`")
