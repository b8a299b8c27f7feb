"""The intake score: 5.0 minus a penalty for each low-rated row of the Assumptions table."""

import math
import re
from dataclasses import dataclass
from typing import Any

from fab.change.markdown import MarkdownDocument, read_document
from fab.change.resolve import Change
from fab.change.status import Confidence
from supervisor.errors import FabError

SCORE_THRESHOLD = 3.0

_SCORES = re.compile(r"[\s,*`]+".join(rf"{letter}:\s*(\d{{1,9}})" for letter in "SRAD"), re.I)
_HEADER = re.compile(r"\|?\s*#\s*\|")
_RULE = re.compile(r"[-|:\s]*")

type Ratings = tuple[int, ...]


@dataclass(frozen=True)
class IntakeScore:
    """The ratings of an intake. `problems` lists unreadable rows, which fail the gate."""

    rows: tuple[Ratings, ...]
    problems: tuple[str, ...] = ()
    threshold: float = SCORE_THRESHOLD

    @property
    def is_passing(self) -> bool:
        """Whether the score reaches `threshold` and every row is readable."""
        return self.score >= self.threshold and not self.problems

    @property
    def score(self) -> float:
        """The score from 0.0 to 5.0. It is 0.0 without rows."""
        score = (
            5.0 - sum(_compute_penalty(_compute_composite(row)) for row in self.rows)
            if self.rows
            else 0.0
        )
        return _round_to_tenths(max(0.0, score))

    @property
    def confidence(self) -> Confidence:
        """The number of rows in each confidence band, and the score."""
        bands = [
            sum(_compute_composite(row) < threshold for threshold in (80, 50, 20))
            for row in self.rows
        ]
        return Confidence(
            bands.count(0), bands.count(1), bands.count(2), bands.count(3), self.score
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the status file's `confidence` block."""
        means = [
            _round_to_tenths(sum(column) / len(column)) for column in zip(*self.rows, strict=True)
        ]
        return self.confidence.to_dict(means)


def read_intake_score(change: Change) -> IntakeScore:
    """Score the `intake.md` of `change`. Raise FabError if it does not exist."""
    intake = read_document(change.intake_path)
    if intake is None:
        raise FabError(f"intake.md not found in {change.dir}")
    return score_intake(intake)


def record_score(change: Change) -> tuple[IntakeScore, str]:
    """Score the intake, save and log the score, and return it with its formatted delta."""
    from fab.change.status_transaction import edit_status

    with edit_status(change) as transaction:
        if not change.intake_path.exists():
            raise FabError("intake.md required for scoring")
        intake_score = read_intake_score(change)
        delta = f"{intake_score.score - transaction.original.confidence.score:+.1f}"
        transaction.fields["confidence"] = intake_score.to_dict()
        transaction.append_history(
            "confidence", score=intake_score.score, delta=delta, trigger="calc-score"
        )
    return intake_score, delta


def score_intake(intake: MarkdownDocument) -> IntakeScore:
    """Parse the Assumptions table. Each row's last ratings count, so cells may contain `|`."""
    rows, problems = [], []
    in_table = False
    for line in intake.get_section("Assumptions") or ():
        text = line.text.strip()
        if line.fence is not None or text.startswith("<!--") or _RULE.fullmatch(text):
            continue
        matches = _SCORES.findall(text) if text.count("|") > 1 else []
        ratings = tuple(map(int, matches[-1])) if matches else ()
        if ratings and max(ratings) <= 100:
            rows.append(ratings)
        elif _HEADER.match(text):
            in_table = True
        elif ratings or (in_table and text.startswith("|")):
            problems.append(
                f"{intake.source}:{line.number}: this Assumptions row has no readable scores; "
                "end it with four from 0 to 100, as in `S:80 R:70 A:90 D:85`"
            )
    return IntakeScore(tuple(rows), tuple(problems))


def _compute_composite(row: Ratings) -> float:
    signal, reversibility, competence, disambiguation = row
    return (2 * signal + 3 * reversibility + 3 * competence + 2 * disambiguation) / 10


def _compute_penalty(composite: float) -> float:
    if composite >= 50:
        return max(0.0, 80 - composite) / 30 * 0.5
    return 0.5 + (50 - composite) / 50 * 2.5


def _round_to_tenths(value: float) -> float:
    """Round to one decimal, halves upwards."""
    return math.floor(value * 10 + 0.5) / 10
