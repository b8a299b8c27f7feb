"""`fab score`."""

from typing import Annotated

import typer

from fab.change import score as scoring
from fab.change.resolve import Change
from fab.change.status import read_status
from fab.cli.output import print_warning
from fab.cli.params import ChangeArg
from fab.cli.resolve import resolve_current_instance
from supervisor.errors import FabError
from supervisor.storage.yaml import PlainScalar, dump_document


def score_intake(
    change: ChangeArg,
    check_gate: Annotated[
        bool, typer.Option("--check-gate", help="Save nothing, and fail below 3.0.")
    ] = False,
    stage: Annotated[str, typer.Option(help="Has no effect: only intakes are scored.")] = "intake",
) -> None:
    """Score the Assumptions table of a change's intake, from 0 to 5, and save the result.

    Example:
      fab score a7k2
      fab score --check-gate a7k2
    """
    if check_gate:
        _enforce_gate(resolve_current_instance(change))
        return
    gate, delta = scoring.record_score(resolve_current_instance(change))
    report = gate.confidence._asdict() | {"delta": PlainScalar(delta)} | gate.to_dict()
    print(dump_document({"confidence": report}, indent=2), end="")
    for problem in gate.problems:
        print_warning(problem)


def _enforce_gate(change: Change) -> None:
    gate = scoring.read_intake_score(change)
    report = {
        "gate": "pass" if gate.is_passing else "fail",
        "score": gate.score,
        "threshold": gate.threshold,
        "change_type": read_status(change).change_type or "feat",
    }
    print(dump_document(report | gate.confidence._asdict()), end="")
    if not gate.is_passing:
        low_score_message = f"score {gate.score} below threshold {gate.threshold}"
        causes = [low_score_message] if gate.score < gate.threshold else []
        raise FabError("intake gate failed: " + "\n".join([*causes, *gate.problems]))
