"""The ways in which a command on a host can fail."""

from supervisor.errors import FabError, LivenessUnknownError


class HostError(FabError):
    """A command that reached the host and failed there."""


class HostUnreachableError(LivenessUnknownError):
    """A missing response: the command that was sent may or may not have run."""
