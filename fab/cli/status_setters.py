"""`fab status`: the setters."""

from typing import Annotated

import typer

from fab.change import setters
from fab.change.status import CHANGE_TYPES, PlanCounts
from fab.cli.params import ChangeArg
from fab.cli.resolve import resolve_current_instance

CountArg = Annotated[str, typer.Argument(help="How many decisions have this grade.")]
ScoreArg = Annotated[str, typer.Argument(help="From 0 to 5.")]
MeanArg = Annotated[str, typer.Argument(help="This dimension's mean, from 0 to 100.")]
IndicativeFlag = Annotated[bool, typer.Option("--indicative", help="Has no effect.")]


def add_issue(
    change: ChangeArg, issue: Annotated[str, typer.Argument(help="Its id in your tracker.")]
) -> None:
    """Add an issue to a change, unless it is already listed.

    Example:
      fab status add-issue a7k2 DEV-907
    """
    setters.add_issue(resolve_current_instance(change), issue)


def add_pr(change: ChangeArg, url: Annotated[str, typer.Argument(help="Its URL.")]) -> None:
    """Add a pull request to a change, unless it is already listed.

    Example:
      fab status add-pr a7k2 https://example.com/app/pull/42
    """
    setters.add_pr(resolve_current_instance(change), url)


def set_summary(
    change: ChangeArg, text: Annotated[str, typer.Argument(help="One line. Empty removes it.")]
) -> None:
    """Set the line that describes a change in the memory logs.

    Example:
      fab status set-summary a7k2 "sign in with OAuth"
    """
    setters.set_summary(resolve_current_instance(change), text)


def set_base_branch(
    change: ChangeArg, branch: Annotated[str, typer.Argument(help="Its name, without origin/.")]
) -> None:
    """Set the branch that a change starts from, is compared with and lands on.

    Example:
      fab status set-base-branch a7k2 develop
    """
    setters.set_base_branch(resolve_current_instance(change), branch)


def set_change_type(
    change: ChangeArg,
    change_type: Annotated[str, typer.Argument(help=f"One of {', '.join(CHANGE_TYPES)}, spike.")],
) -> None:
    """Set a change's type, which is then no longer inferred from its intake.

    Example:
      fab status set-change-type a7k2 fix
    """
    setters.set_change_type(resolve_current_instance(change), change_type)


def set_acceptance(
    change: ChangeArg,
    field: Annotated[str, typer.Argument(help=f"One of {', '.join(PlanCounts._fields)}.")],
    value: Annotated[str, typer.Argument(help="A count; for generated, true or false.")],
) -> None:
    """Set one of the plan's counts.

    Example:
      fab status set-acceptance a7k2 acceptance_count 12
    """
    setters.set_plan_field(resolve_current_instance(change), field, value)


def set_confidence(
    change: ChangeArg,
    certain: CountArg,
    confident: CountArg,
    tentative: CountArg,
    unresolved: CountArg,
    score: ScoreArg,
    indicative: IndicativeFlag = False,
) -> None:
    """Replace the saved score and its counts.

    Example:
      fab status set-confidence a7k2 5 2 1 0 4.1
    """
    setters.set_confidence(
        resolve_current_instance(change), (certain, confident, tentative, unresolved), score
    )


def set_confidence_fuzzy(
    change: ChangeArg,
    certain: CountArg,
    confident: CountArg,
    tentative: CountArg,
    unresolved: CountArg,
    score: ScoreArg,
    signal: MeanArg,
    reversibility: MeanArg,
    competence: MeanArg,
    disambiguation: MeanArg,
    indicative: IndicativeFlag = False,
) -> None:
    """Replace the saved score, its counts and the means of its four dimensions.

    Example:
      fab status set-confidence-fuzzy a7k2 5 2 1 0 4.1 80 75 90 85
    """
    counts = (certain, confident, tentative, unresolved)
    means = (signal, reversibility, competence, disambiguation)
    setters.set_confidence(resolve_current_instance(change), counts, score, means)
