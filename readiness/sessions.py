"""Session and window management through libtmux.

Every function blocks, and importing libtmux takes about 70 ms. Import this module in the function
that uses it, and from async code do both in a worker thread. Pane input uses `readiness.tmux`,
because libtmux has neither an async interface nor standard input.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from libtmux import Server
from libtmux.exc import LibTmuxException

from readiness.errors import TmuxError

COMMAND_TIMEOUT_S = 10.0


def create_server_handle(socket_path: str | None = None) -> Server:
    """Return a handle to the server at `socket_path`, else to `$TMUX` or the default server."""
    return Server(socket_path=socket_path, timeout=COMMAND_TIMEOUT_S)


def is_server_reachable() -> bool:
    """Return True if the current server responds and has a session in which to open a window."""
    try:
        return create_server_handle().cmd("has-session").returncode == 0
    except LibTmuxException, OSError:
        return False


def select_window_by_name(window_name: str) -> bool:
    """Switch to the first window named `window_name` in any session. Return False if none is."""
    with _translate_errors():
        server = create_server_handle()
        for window in server.windows:
            if window.window_name == window_name:
                window.select()
                # The exit code is ignored: the command fails when no client is attached.
                server.cmd("switch-client", target=window.window_id)
                return True
    return False


def open_detached_window(
    session_name: str, window_name: str, argv: Sequence[str], size_args: Sequence[str]
) -> None:
    """Run `argv` in a new window of `session_name`, creating the session and server if needed.

    `size_args` are the `-x` and `-y` flags for a new session. tmux expands formats in both names
    and drops a trailing `;` from an argument, so none may contain user text.
    """
    new_window = ("new-window", "-t", f"={session_name}:")
    # Not `Server.new_session`, which removes TMUX from `os.environ` while other threads run.
    new_session = ("new-session", "-s", session_name, *size_args)
    arguments = ("-d", "-P", "-c", "/", "-n", window_name, "--", *argv)
    with _translate_errors():
        server = create_server_handle()
        # The third command covers a session that another process created after the first.
        for command, *flags in (new_window, new_session, new_window):
            result = server.cmd(command, *flags, *arguments)
            if result.returncode == 0 and result.stdout:
                return
    reason = " ".join(result.stderr) or "the tmux server did not start"
    raise TmuxError(f"could not open a window in session {session_name}: {reason}")


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (LibTmuxException, OSError) as error:
        raise TmuxError(f"could not run tmux: {error}") from None
