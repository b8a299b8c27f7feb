"""Creation of a pane that runs a command in exactly the given directory and environment.

A pane would otherwise inherit the server's environment, which may be weeks old, and tmux's `-e`
flag exposes values in `ps` and is limited to 16 KB. The start-up script is therefore sent on stdin
to a tmux buffer, which the new pane reads and deletes.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal

from readiness.errors import PaneError, PaneMissingError, TmuxError
from readiness.pane import IDENTITY_FIELDS, Pane
from readiness.tmux import Tmux, build_row_format, escape_format, split_rows

NEW_WINDOW = ("new-window",)

_TMUX_VARIABLES = ("TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION")
_EXCLUDED_VARIABLES = {*_TMUX_VARIABLES, "COLUMNS", "LINES", "PWD", "OLDPWD"}


async def open_pane(
    tmux: Tmux,
    command: str,
    *,
    cwd: str,
    environment: Mapping[str, str],
    placement: Sequence[str] = NEW_WINDOW,
    name: str | None = None,
    prelude: str = "",
    keep_screen: bool | Literal["failed"] = False,
) -> Pane:
    """Run a shell command in a new pane, and return the pane that the same tmux call reported.

    `placement` is `new-window`, `split-window` or `new-session` with its own flags, such as
    `("split-window", "-d", "-h", "-t", "%3")`. `name` names the window, or titles a split.
    `prelude` is shell code that runs first, in the same process.
    With `keep_screen`, the pane stays, dead, when the command ends, or only if it fails.
    """
    buffer_name = f"fab-start-{os.urandom(6).hex()}"
    is_split = placement[0] == "split-window"
    create_command = [
        *placement,
        "-P",
        "-F",
        build_row_format(IDENTITY_FIELDS),
        "-c",
        escape_format(cwd),
    ]
    if name and not is_split:
        create_command += ["-n", escape_format(name)]
    try:
        output = await tmux.run(
            ["load-buffer", "-b", buffer_name, "-"],
            [
                *create_command,
                "--",
                "/bin/sh",
                "-c",
                _build_bootstrap_command(buffer_name, keep_screen),
            ],
            stdin=_build_startup_script(
                f"{prelude}\n{_build_exec_script(command)}", cwd, environment
            ),
        )
    except (PaneMissingError, TmuxError) as error:
        with suppress(PaneError):
            await tmux.run(["delete-buffer", "-b", buffer_name])
        raise TmuxError(f"could not open a pane: {error}") from None
    rows, _ = split_rows(output)
    if not rows:
        raise TmuxError("could not open a pane: the tmux server did not start")
    pane = Pane.from_identity(tmux, rows[0])
    if name and is_split:
        with suppress(PaneError):
            await pane.tmux.run(["select-pane", "-t", pane.id, "-T", escape_format(name)])
    return pane


def _build_bootstrap_command(buffer_name: str, keep_screen: bool | str) -> str:
    """Build the command that loads and runs the script in `buffer_name`.

    A new pane gets the PATH of the client that created it, so `tmux` is found.
    """
    remain_on_exit = "on" if keep_screen is True else keep_screen
    option_command = (
        rf'set-option -p -t "$TMUX_PANE" remain-on-exit {remain_on_exit} \; ' if keep_screen else ""
    )
    fetch_command = (
        rf"tmux -u {option_command}save-buffer -b {buffer_name} - \; delete-buffer -b {buffer_name}"
    )
    assignments = " ".join(f'{name}="${name}"' for name in ("PATH", *_TMUX_VARIABLES))
    load_command = f'eval "$({fetch_command})"'
    return f"exec env -i {assignments} /bin/sh -c {shlex.quote(load_command)}"


def _build_startup_script(body: str, cwd: str, environment: Mapping[str, str]) -> str:
    # `command` prevents the shell from exiting on a read-only variable.
    exports = "".join(
        f"command export {name}={shlex.quote(value)} 2>/dev/null\n"
        for name, value in environment.items()
        if name.isascii() and name.isidentifier() and name not in _EXCLUDED_VARIABLES
    )
    return f"cd -- {shlex.quote(cwd)} || exit\nunset OLDPWD\n{exports}{body}\n"


def _build_exec_script(command: str) -> str:
    """Build a script that runs `command`, with `exec` if it is a single program.

    tmux then reports the program's name instead of the shell's.
    """
    unquoted_text = re.sub(
        r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""", "_", command.strip(), flags=re.DOTALL
    )
    eval_command = f"eval {shlex.quote(command)}"
    if not unquoted_text or re.search(r"[;&|()\n]", unquoted_text):
        return eval_command
    program = shlex.quote(command.split()[0].strip("'\""))
    exec_command = shlex.quote(f"exec {command.strip()}")
    return (
        f"case $(command -v -- {program}) in */*) eval {exec_command} ;; *) {eval_command} ;; esac"
    )
