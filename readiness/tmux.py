"""An async tmux client. Every call has a timeout, and arguments are passed literally."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from readiness.errors import NoServerError, PaneMissingError, TmuxError
from readiness.runner import CommandOutput, LocalRunner, Runner

type TmuxCommand = Sequence[str]

_NO_SERVER_PATTERN = r"no server running|error connecting to .*\((No such file|Connection refused)"
_NO_TARGET_PATTERN = r"can't find (pane|window|session)|no such (pane|window)|no current target"
# Random in each process, so that no name, path or screen content can imitate a delimiter.
_DELIMITER_NONCE = os.urandom(6).hex()
_FIELD_END, _ROW_END = f"<{_DELIMITER_NONCE}|", f"<{_DELIMITER_NONCE}$x>"


@dataclass(frozen=True)
class Tmux:
    """A tmux server, selected by `socket`, else by `name`, else by `$TMUX` or the default."""

    runner: Runner = field(default_factory=LocalRunner)
    name: str | None = None
    socket: str | None = None
    timeout_s: float = 10.0

    async def run(self, *commands: TmuxCommand, stdin: str = "") -> str:
        """Run `commands` in one tmux call, which stops at the first failure, and return the output.

        tmux expands formats in some arguments, such as names: pass those through `escape_format`.
        """
        server_flags = (
            ("-S", self.socket) if self.socket else ("-L", self.name) if self.name else ()
        )
        arguments = [
            argument for command in commands for argument in (";", *map(_escape_argument, command))
        ]
        result = await self.run_program(["tmux", "-u", *server_flags, *arguments[1:]], stdin)
        if result.exit_code == 0:
            return result.stdout
        reason = result.stderr.strip() or f"exit code {result.exit_code}"
        if re.match(_NO_SERVER_PATTERN, reason):
            raise NoServerError(f"no tmux server is there: {reason}")
        if re.match(_NO_TARGET_PATTERN, reason):
            raise PaneMissingError(reason)
        raise TmuxError(f"tmux: {reason}")

    async def run_program(self, argv: Sequence[str], stdin: str = "") -> CommandOutput:
        """Run `argv` on the server's machine. Raise TmuxError if it cannot start or times out."""
        try:
            return await self.runner.run(argv, stdin, self.timeout_s)
        except TimeoutError:
            raise TmuxError(f"{argv[0]} did not answer in {self.timeout_s:g} s") from None
        except OSError as error:
            raise TmuxError(f"could not run {argv[0]}: {error.strerror or error}") from None

    async def list_panes(self, fields: Sequence[str], *scope: str) -> list[list[str]]:
        """Return the format variables `fields` of each pane in `scope` (`-a`, `-s`, `-t ID`)."""
        output = await self.run(["list-panes", *scope, "-F", build_row_format(fields)])
        return split_rows(output)[0]


def build_row_format(fields: Sequence[str]) -> str:
    """Build a format that prints `fields` so that `split_rows` can parse any values."""
    return _FIELD_END.join(f"#{{{name}}}" for name in fields) + _ROW_END


def split_rows(output: str) -> tuple[list[list[str]], str]:
    """Split `output` into the rows of a `build_row_format` and the output of later commands."""
    # Only tmux 3.4 prints a backslash before `$name`; the `$x` in the row delimiter detects it.
    *rows, rest = output.split(_ROW_END.replace("$", r"\$") + "\n")
    if rows:
        rows = [re.sub(r"\\(?=\$[A-Za-z_{])", "", row) for row in rows]
    else:
        *rows, rest = output.split(_ROW_END + "\n")
    return [row.split(_FIELD_END) for row in rows], rest


def escape_format(text: str) -> str:
    """Escape a name, title or directory against format expansion. tmux keeps `#[` and `##[`."""
    return re.sub(r"#(?!#*\[)", "##", text)


def unescape_name(name: str) -> str:
    """Remove the backslashes that tmux adds to a window or session `name`."""
    return re.sub(r"\\([\\$])", r"\1", name)


def build_and_condition(*conditions: str) -> str:
    """Build a format that is true if all `conditions` are."""
    first, *rest = conditions
    return f"#{{&&:{first},{build_and_condition(*rest)}}}" if rest else first


def build_equals_condition(variable: str, value: object) -> str:
    """Build a format that is true if `variable` equals `value`, which has no `#`, `,` or `}`."""
    return f"#{{==:#{{{variable}}},{value}}}"


def _escape_argument(text: str) -> str:
    return text[:-1] + r"\;" if text.endswith(";") else text
