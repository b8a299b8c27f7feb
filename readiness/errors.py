"""Exceptions raised by tmux and pane operations."""


class PaneError(Exception):
    """A failed pane operation, with a message for the user.

    After a delivery, `enter_pressed` is false only if the text cannot have been submitted.
    `snippet` is the last lines of the screen, if they explain the failure.
    """

    exit_code = 1
    enter_pressed = False

    def __init__(self, message: str, snippet: str = "") -> None:
        super().__init__(message)
        self.snippet = snippet


class PaneMissingError(PaneError):
    """The server responded, but the pane is closed or dead, or its id has been reused."""

    exit_code = 2


class NoServerError(PaneError):
    """No server listens on the socket."""

    exit_code = 3


class TmuxError(PaneError):
    """tmux is not installed, timed out or rejected the command. The pane's state is unknown."""

    exit_code = 3


class NotReadyError(PaneError):
    """No agent accepted input before the timeout, so the text was not typed."""


class InputNotEmptyError(PaneError):
    """The input field contains other text, which was left unchanged."""


class UnconfirmedDeliveryError(PaneError):
    """Enter was pressed, but submission is unconfirmed. The text must not be sent again."""

    enter_pressed = True
