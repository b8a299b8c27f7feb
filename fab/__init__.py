"""Take software changes through fab-kit's pipeline with AI coding agents.

The names in `__all__` are the Python API. Every command imports this module, so they are imported
lazily, on first access.
"""

__version__ = "0.2.0"
__all__ = [
    "ChangeDiff",
    "ChangeSummary",
    "Event",
    "FabError",
    "Outcome",
    "Repository",
    "Status",
    "Worker",
    "open_project",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fab.api import (
        ChangeDiff,
        ChangeSummary,
        Event,
        FabError,
        Outcome,
        Repository,
        Status,
        Worker,
        open_project,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'fab' has no attribute {name!r}")
        from fab import api

        return getattr(api, name)
