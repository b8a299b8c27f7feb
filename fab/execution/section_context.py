"""The input of the functions that build the sections of a stage's prompt."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from fab.change.resolve import Change
from fab.config.cascade import Config
from fab.run_state.model import RunState
from fab.stage import Stage


@dataclass(frozen=True)
class SectionContext:
    """One `iteration` of `stage`. `change` is the worker's instance, and `config` the checkout's.

    In a run, `state.active_stage.revision` is the snapshot that the worker starts from. For
    `fab dispatch prompt`, `state.active_stage` may be None.
    """

    change: Change
    stage: Stage
    iteration: int
    state: RunState
    config: Config


def format_list(items: Iterable[str]) -> str:
    """Return `items` as a Markdown list."""
    return "\n".join("- " + item.replace("\n", "\n  ") for item in items)


def quote_text(text: str) -> str:
    """Return `text` as a Markdown block quote."""
    return "\n".join(f"> {line}" for line in text.splitlines())


def format_code_block(text: str, language: str = "") -> str:
    """Return `text` in a Markdown code fence that no line of it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
