"""Reading `.status.yaml`. Present fields are validated, and absent fields take their defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from fab.change.resolve import Change
from fab.change.stages import StageProgress, StageState
from fab.stage import STAGES, Stage
from supervisor.errors import BadFileError, FabError
from supervisor.storage import files, yaml
from supervisor.storage.validation import TYPE_DESCRIPTIONS, create_type_error

TEXT_KEYS = frozenset(
    {"id", "name", "created_by", "issues", "prs", "summary", "depends_on", "driver", "base_branch"}
    | {"arc"}
)
CHANGE_TYPES = ("feat", "fix", "refactor", "docs", "test", "ci", "chore")
# A type that only fab has. It is never inferred.
SPIKE_TYPE = "spike"
DIMENSIONS = ("signal", "reversibility", "competence", "disambiguation")
_STATES = {state.value: state for state in StageState}
_NULLS = (None, "null", "~")


class PlanCounts(NamedTuple):
    """The `plan` block. The field names are the stored keys."""

    generated: bool = False
    task_count: int = 0
    acceptance_count: int = 0
    acceptance_completed: int = 0


class Confidence(NamedTuple):
    """The `confidence` block: the number of assumptions in each band, and the score."""

    certain: int = 0
    confident: int = 0
    tentative: int = 0
    unresolved: int = 0
    score: float = 0.0

    def to_dict(self, means: Sequence[float]) -> dict[str, Any]:
        """Return the stored form. `means` has one value for each of `DIMENSIONS`, or is empty."""
        fuzzy = {"fuzzy": True, "dimensions": dict(zip(DIMENSIONS, means, strict=False))}
        return self._asdict() | (fuzzy if means else {})


@dataclass(frozen=True)
class Status:
    """A parsed status file. `fields` is the whole document, including unknown keys."""

    progress: StageProgress
    change_type: str
    plan: PlanCounts
    confidence: Confidence
    depends_on: tuple[str, ...]
    issues: tuple[str, ...]
    prs: tuple[str, ...]
    summary: str
    last_updated: str
    fields: Mapping[str, Any]

    def get_stage_metrics(self, stage: Stage) -> Mapping[str, Any]:
        """Return the `stage_metrics` entry of `stage`, or an empty mapping."""
        return (self.fields.get("stage_metrics") or {}).get(stage) or {}

    def get_iteration_count(self, stage: Stage) -> int:
        """Return how many times `stage` has become active. The count never decreases."""
        return self.get_stage_metrics(stage).get("iterations") or 0

    @property
    def base_branch(self) -> str:
        """The bare name of the branch that the change is based on, or "" for the default one."""
        name = self.fields.get("base_branch")
        return "" if name in _NULLS else str(name)

    @property
    def true_impact(self) -> Mapping[str, Any]:
        """The `true_impact` block, or an empty mapping."""
        return self.fields.get("true_impact") or {}


def read_status(change: Change) -> Status:
    """Read and validate the status file of `change`."""
    return parse_status(read_status_text(change), change.status_path)


def read_status_text(change: Change) -> str:
    """Return the text of the status file. Raise FabError if it does not exist."""
    try:
        return files.read_text(change.status_path, yaml.MAX_BYTES)
    except FileNotFoundError:
        raise FabError(f"status file not found: {change.status_path}") from None


@lru_cache(maxsize=128)
def parse_status(text: str, source: Path) -> Status:
    """Parse `text`. The result is cached and shared, so callers must not mutate it."""
    return build_status(yaml.load_mapping(text, source, TEXT_KEYS), text, source)


def build_status(fields: Mapping[str, Any], text: str, source: Path) -> Status:
    """Validate the parsed `fields`. `text` and `source` are used only to locate errors."""
    # Every file that a tool wrote has `created` near its start and `last_updated` at its end.
    required_key = "last_updated" if "created" in fields and fields.get("progress") else "progress"
    if not fields.get(required_key):
        raise BadFileError(
            source,
            f"has no `{required_key}`, so it was probably truncated; restore it with `git restore`",
            text.rstrip().count("\n") + 1,
        )
    root = _MappingReader(fields, (), text, source)
    metrics = root.get_mapping("stage_metrics")
    for stage in metrics.values:
        metrics.get_mapping(stage).get("iterations", 0)
        metrics.get_mapping(stage).get("active_s", 0)
    root.get("base_branch", "")
    for part in ("excluding", "tests"):
        root.get_mapping("true_impact").get_mapping(part).get("net", 0)
    root.get_mapping("true_impact").get("net", 0)
    confidence = root.get_mapping("confidence")
    return Status(
        progress=_parse_progress(root.get_mapping("progress")),
        change_type=root.get("change_type", "").lower(),
        plan=_parse_plan_counts(root),
        confidence=Confidence(*map(confidence.get, Confidence._fields, Confidence(), strict=True)),
        depends_on=root.get_strings("depends_on"),
        issues=root.get_strings("issues"),
        prs=root.get_strings("prs"),
        summary=root.get("summary", ""),
        last_updated=str(fields.get("last_updated") or ""),
        fields=fields,
    )


class _MappingReader(NamedTuple):
    """Typed access to the mapping at `path`, with errors that name the file and line."""

    values: Mapping[str, Any]
    path: tuple[str, ...]
    text: str
    source: Path

    def get(self, key: str, default: Any) -> Any:
        """Return the value of `key`, which must have the type of `default`."""
        value, expected_type = self.values.get(key), type(default)
        if type(value) is expected_type:
            return value
        if value in _NULLS:  # Under a key in TEXT_KEYS, a null is read as a string.
            return default
        if isinstance(value, expected_type) or (expected_type is float and type(value) is int):
            return expected_type(value)
        raise self.make_error(key, TYPE_DESCRIPTIONS[expected_type])

    def get_mapping(self, key: str) -> _MappingReader:
        return _MappingReader(self.get(key, {}), (*self.path, key), self.text, self.source)

    def get_strings(self, key: str) -> tuple[str, ...]:
        items = self.get(key, [])
        if not all(isinstance(item, str) for item in items):
            raise self.make_error(key, "a list of text")
        return tuple(items)

    def make_error(self, key: str, expected: str) -> BadFileError:
        return create_type_error(self.source, self.text, (*self.path, key), expected)


def _parse_progress(reader: _MappingReader) -> StageProgress:
    """Parse the `progress` block, ignoring obsolete stages such as `spec`."""
    progress = dict.fromkeys(STAGES, StageState.PENDING)
    for key, value in reader.values.items():
        if key in progress:
            state = _STATES.get(str(value).lower())
            if state is None:
                cause = (
                    f"Invalid state '{value}' for stage {key}; use one of {', '.join(StageState)}"
                )
                raise BadFileError(
                    reader.source, cause, yaml.find_key_line(reader.text, ("progress", key))
                )
            progress[key] = state  # type: ignore[index]
        elif key.lower() in progress:
            raise reader.make_error(key, "in lower case")
    return progress


def _parse_plan_counts(root: _MappingReader) -> PlanCounts:
    if "plan" not in root.values and "checklist" in root.values:
        checklist = root.get_mapping("checklist")
        return PlanCounts(
            checklist.get("generated", False),
            0,
            checklist.get("total", 0),
            checklist.get("completed", 0),
        )
    return PlanCounts(
        *map(root.get_mapping("plan").get, PlanCounts._fields, PlanCounts(), strict=True)
    )
