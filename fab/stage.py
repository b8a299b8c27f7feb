"""The names of the pipeline's stages, in order."""

from enum import StrEnum

from supervisor.errors import FabError


class Stage(StrEnum):
    """A pipeline stage."""

    INTAKE = "intake"
    APPLY = "apply"
    REVIEW = "review"
    HYDRATE = "hydrate"
    SHIP = "ship"
    REVIEW_PR = "review-pr"

    @property
    def position(self) -> int:
        """The zero-based index of the stage in the pipeline."""
        return STAGES.index(self)


STAGES = tuple(Stage)


def parse_stage(name: str) -> Stage:
    """Return the stage called `name`, or raise FabError with the valid names."""
    try:
        return Stage(name)
    except ValueError:
        raise FabError(f'unknown stage "{name}" (valid: {", ".join(sorted(Stage))})') from None
