"""`fab status`: the events, and refresh."""

from typing import Annotated

import typer

from fab.change import stage_events
from fab.change.stages import StageEvent
from fab.cli.params import ChangeArg, OptionalChangeArg, ReasonOption, StageArg
from fab.cli.resolve import resolve_current_instance
from fab.stage import STAGES, Stage
from supervisor.errors import FabError

DriverArg = Annotated[str, typer.Argument(help="The caller, such as the name of a skill.")]
OriginArg = Annotated[str, typer.Argument(metavar="FROM", help="The previous stage.")]
ReasonArg = Annotated[str, typer.Argument(help="The reason, for the history.")]
ReworkArg = Annotated[str, typer.Argument(help="The planned rework, for the history.")]


def start_stage(
    change: ChangeArg,
    stage: StageArg,
    driver: DriverArg = "",
    origin: OriginArg = "",
    reason: ReasonArg = "",
) -> None:
    """Make a pending or failed stage active, if its pre hook passes.

    Example:
      fab status start a7k2 review
    """
    _fire_event(StageEvent.START, change, stage, driver, origin, reason)


def advance_stage(change: ChangeArg, stage: StageArg, driver: DriverArg = "") -> None:
    """Mark an active stage as ready.

    Example:
      fab status advance a7k2 intake
    """
    _fire_event(StageEvent.ADVANCE, change, stage, driver)


def finish_stage(change: ChangeArg, stage: StageArg, driver: DriverArg = "") -> None:
    """Mark an active or ready stage as done, activate the next, then run the post hook.

    Example:
      fab status finish a7k2 apply
    """
    _fire_event(StageEvent.FINISH, change, stage, driver)


def reset_stage(
    change: ChangeArg,
    stage: StageArg,
    driver: DriverArg = "",
    origin: OriginArg = "",
    reason: ReasonArg = "",
) -> None:
    """Make a done, ready or skipped stage active again, and all later ones pending.

    Example:
      fab status reset a7k2 apply me review "misses a case"
    """
    _fire_event(StageEvent.RESET, change, stage, driver, origin, reason)


def skip_stage(
    change: ChangeArg, stage: StageArg, driver: DriverArg = "", reason: ReasonOption = ""
) -> None:
    """Skip a pending or active stage, and every pending one after it.

    Example:
      fab status skip a7k2 ship --reason "merged by hand"
    """
    from fab.change.bypasses import record_skip

    _fire_event(StageEvent.SKIP, change, stage, driver)
    record_skip(resolve_current_instance(change), stage, reason)


def fail_stage(
    change: ChangeArg, stage: StageArg, driver: DriverArg = "", rework: ReworkArg = ""
) -> None:
    """Mark an active review or review-pr as failed.

    Example:
      fab status fail a7k2 review me fix-code
    """
    _fire_event(StageEvent.FAIL, change, stage, driver, rework=rework)


def refresh_status(change: OptionalChangeArg = None) -> None:
    """Recompute the type, the score and the plan's counts from intake.md and plan.md.

    Example:
      fab status refresh a7k2
    """
    stage_events.refresh_derived_fields(resolve_current_instance(change or None))


def _fire_event(
    event: StageEvent,
    ref: str,
    stage: str,
    driver: str,
    origin: str = "",
    reason: str = "",
    rework: str = "",
) -> None:
    change = resolve_current_instance(ref)
    if stage == "tasks":
        raise FabError(
            f'"tasks" stage was removed — run "fab status {event} <change> apply" instead. '
            "plan.md is now generated at apply entry."
        )
    if stage == "spec":
        raise FabError(
            '"spec" stage was removed — spec.md is now generated at apply entry. Use "apply".'
        )
    if stage not in STAGES:
        raise FabError(f"Invalid stage '{stage}' (valid: {', '.join(STAGES)})")
    stage_events.fire_event(
        change, event, Stage(stage), driver=driver, origin=origin, reason=reason, rework=rework
    )
