"""The options of a run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from fab.stage import Stage
from supervisor.errors import UsageError


@dataclass(frozen=True)
class RunOptions:
    """The flags of `fab run`, and three options that only the Python API sets.

    `retry` retries changes whose stop needs the user, as naming them does. `base` is the revision
    that new worktrees start from. `depends_on` adds to the changes' own dependencies.
    """

    until: Stage = Stage.HYDRATE
    jobs: int | None = None
    in_place: bool = False
    force: bool = False
    land: bool = False
    pane: bool = False
    hosts: tuple[str, ...] = ()
    budget_usd: float | None = None
    best_of: int = 1
    watch: bool = False
    labels: tuple[str, ...] = ()
    retry: bool = False
    skips_later: bool = False
    """Whether the changes were selected by their horizon and `arc`, and not by name."""
    arc: str = ""
    base: str | None = None
    depends_on: Mapping[str, Collection[str]] = field(default_factory=dict)
    reason: str = ""
    """Why the run bypasses the intake gate or the sandbox."""

    def __post_init__(self) -> None:
        for flag, is_given in (("--land", self.land), ("--best-of", self.best_of > 1)):
            if is_given and self.in_place:
                raise UsageError(
                    f"{flag} needs worktrees, so it cannot be combined with --in-place"
                )
        if self.land and self.until.position < Stage.HYDRATE.position:
            raise UsageError(
                "--land merges only what has passed hydrate; drop --until, or raise it"
            )
        if self.budget_usd is not None and not self.budget_usd >= 0:
            raise UsageError("--budget must be an amount in dollars")
        if self.best_of > 1 and self.until.position < Stage.REVIEW.position:
            raise UsageError("--best-of lets review pick the winner; drop --until, or raise it")

    def to_flags(self) -> list[str]:
        """Return the arguments of `fab run` that resume a run with these options."""
        flags = {
            ("--until", self.until.value): self.until is not Stage.HYDRATE,
            ("--jobs", str(self.jobs)): self.jobs is not None,
            ("--in-place",): self.in_place,
            ("--force",): self.force,
            ("--land",): self.land,
            ("--pane",): self.pane,
            ("--budget", str(self.budget_usd)): self.budget_usd is not None,
            ("--best-of", str(self.best_of)): self.best_of > 1,
        } | {("--host", name): True for name in self.hosts}
        return [word for words, is_given in flags.items() if is_given for word in words]
