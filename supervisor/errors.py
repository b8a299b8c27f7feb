"""Failures that are reported to the user as one message, with no traceback."""


class FabError(Exception):
    """A failed operation. The message names the cause and, where there is one, the remedy."""

    exit_code = 1


class UsageError(FabError):
    """An invocation that is malformed, whatever the state of the project."""

    exit_code = 2


class BadFileError(FabError):
    """A file that exists but cannot be parsed."""

    def __init__(self, source: object, cause: str, line: int | None = None) -> None:
        super().__init__(f"{source}:{line}: {cause}" if line else f"{source}: {cause}")


class LivenessUnknownError(FabError):
    """A failure to determine a worker's liveness. It never implies that the worker is gone."""


def describe_error(error: BaseException) -> str:
    """Return the message of `error`; for an OSError, its file name and cause without the errno."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
