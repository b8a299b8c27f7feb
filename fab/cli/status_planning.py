"""`fab status`: the setters of a change's horizon, value and arc."""

from typing import Annotated

import typer

from fab.change import arcs, planning
from fab.change.resolve import Change, resolve_change
from fab.cli.output import print_json
from fab.cli.params import ChangeArg, JsonFlag
from fab.project import require_project
from fab.run_state.requests import RequestKind, get_requests_dir, submit_request


def set_horizon(
    change: ChangeArg,
    horizon: Annotated[str, typer.Argument(help="now, next or later.")],
    as_json: JsonFlag = False,
) -> None:
    """Set when a change runs. `fab run --all` takes `now` before `next`, and skips `later`.

    Example:
      fab status set-horizon a7k2 later
    """
    _set_field(_resolve_change(change), "horizon", planning.parse_horizon(horizon).value, as_json)


def set_value(
    change: ChangeArg,
    value: Annotated[str, typer.Argument(help="A number on your own scale. 0 removes it.")],
    as_json: JsonFlag = False,
) -> None:
    """Set what a change is worth. A run starts those with the most value for their size first.

    Example:
      fab status set-value a7k2 5
    """
    _set_field(_resolve_change(change), "value", planning.parse_value(value) or None, as_json)


def set_arc(
    change: ChangeArg,
    arc: Annotated[str, typer.Argument(help="An open arc's name. Empty removes it.")],
    as_json: JsonFlag = False,
) -> None:
    """Put a change in an arc.

    Example:
      fab status set-arc a7k2 csv-export
    """
    target = _resolve_change(change)
    name = arc and arcs.require_open_arc(target.project, arc).name
    arcs.record_members(target.project, name, [target.id])
    _set_field(target, "arc", name or None, as_json)


def _resolve_change(ref: str) -> Change:
    return resolve_change(require_project(), ref)


def _set_field(change: Change, key: str, value: object, as_json: bool) -> None:
    status, checkout = planning.write_fields(change, {key: value}), change.project.checkout
    if get_requests_dir(checkout).exists():
        from fab.run_state.store import read_run_state

        if read_run_state(checkout, change.id).has_live_owner:
            submit_request(checkout, change.id, RequestKind.REPLAN)
    if as_json:
        horizon, amount, arc, _ = planning.get_planning(status)
        print_json({"change": change.id, "horizon": horizon, "value": amount, "arc": arc or None})
