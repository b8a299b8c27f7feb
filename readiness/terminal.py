"""Detection of the process that reads a pane's input.

An echo alone does not prove that an agent is reading: the kernel and shells also echo.
"""

from dataclasses import dataclass

from readiness.errors import TmuxError
from readiness.tmux import Tmux

SHELLS = frozenset({"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "nu", "tcsh", "zsh"})

# Prints the tty's modes, a line `--`, then `pid group foreground-group state argv` for each
# process on it. It runs wherever tmux does, so it needs only /proc or else ps. A third argument
# adds a line if any thread below the pane runs, which takes longer to find out.
_INSPECT_SCRIPT = r"""
command -v stty >/dev/null && command -v tr >/dev/null || { echo "no stty or tr" >&2; exit 1; }
stty -a -F "$1" 2>/dev/null || stty -a -f "$1" 2>/dev/null
echo --
threads=
walk_process_tree() {
    read -r stat <"/proc/$1/stat" || return
    set -- "$1" ${stat##*) }
    threads="$threads /proc/$1/task/*/stat"
    [ "$4" != "$7" ] || echo "$1 $4 $7 $2 $(tr '\0\n' '  ' <"/proc/$1/cmdline")"
    for file in "/proc/$1"/task/*/children; do
        children=
        read -r children <"$file"
        for child in $children; do walk_process_tree "$child"; done
    done
}
if [ -e "/proc/$$/task/$$/children" ]; then
    walk_process_tree "$2" 2>/dev/null
    [ "$3" ] && grep -qs ') [RD] ' $threads && echo "0 0 -1 R thread"
else
    ps -t "${1#/dev/}" -o pid= -o pgid= -o tpgid= -o state= -o args=
    [ $? -le 1 ] || exit
fi
exit 0
"""


@dataclass(frozen=True)
class TerminalState:
    """A terminal's modes and processes. `is_busy` means that one is runnable or waiting for I/O."""

    is_raw: bool
    is_shell: bool
    is_busy: bool
    foreground_pgid: int

    @property
    def is_agent_reading(self) -> bool:
        """Whether a program other than a shell reads the terminal in raw mode."""
        return self.is_raw and not self.is_shell


async def inspect_terminal(
    tmux: Tmux, tty: str, pane_pid: int, include_threads: bool = False
) -> TerminalState:
    """Read the state of `tty`. `include_threads` makes `is_busy` cover threads, which is slower."""
    result = await tmux.run_program(
        ["sh", "-c", _INSPECT_SCRIPT, "sh", tty, str(pane_pid), "1" * include_threads]
    )
    if result.exit_code:
        raise TmuxError(f"could not inspect {tty}: {result.stderr.strip()}")
    return parse_terminal(result.stdout)


def parse_terminal(report: str) -> TerminalState:
    """Parse `report`, the output of `_INSPECT_SCRIPT`."""
    modes, _, processes = report.partition("--\n")
    rows = [line.split() for line in processes.splitlines()]
    foreground_rows = [row for row in rows if len(row) > 4 and row[1] == row[2]]
    # A wrapper script shares its job with the agent. A shell at its prompt leads its job, and has
    # no script or command among its arguments.
    is_at_shell_prompt = any(
        pid == pgid and is_shell(argv[0]) and all(word.startswith("-") for word in argv[1:])
        for pid, pgid, _, _, *argv in foreground_rows
    )
    return TerminalState(
        is_raw={"-icanon", "-echo"} <= set(modes.split()),
        is_shell=is_at_shell_prompt or all(is_shell(row[4]) for row in foreground_rows),
        is_busy=any(row[3][0] in "RDU" for row in rows if len(row) > 3),
        foreground_pgid=int(foreground_rows[0][1]) if foreground_rows else 0,
    )


def is_shell(program: str) -> bool:
    """Return True if `program`, a path or a login shell's `-name`, is one of `SHELLS`."""
    return program.rpartition("/")[2].removeprefix("-") in SHELLS
