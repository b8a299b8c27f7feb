"""The entry point, and the one place where failures become messages and exit codes."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn


def main() -> NoReturn:
    """Run the command line, then exit without interpreter shutdown.

    Garbage collection during imports and interpreter teardown would take longer than most commands
    do, and a caller of `fab dispatch wait` is blocked until this process exits. No code may
    therefore rely on `atexit` or on finalizers.
    """
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    exit_code = invoke_command(sys.argv[1:])
    sys.stderr.flush()
    os._exit(exit_code)


def invoke_command(args: Sequence[str]) -> int:
    """Run one command and return its exit code: 0 success, 1 failure, 2 usage error."""
    from fab.cli.command_registry import root_group

    try:
        try:
            exit_code = root_group.build_typer_group("fab").main(
                list(args), "fab", standalone_mode=False
            )
        finally:
            sys.stdout.flush()
    except BaseException as error:
        return report_error(error)
    return exit_code if isinstance(exit_code, int) else 0


def report_error(error: BaseException) -> int:
    """Print the message of an expected `error` and return its exit code. Raise any other."""
    import typer

    from readiness.errors import PaneError
    from supervisor.errors import FabError, describe_error
    from supervisor.text import strip_control_characters

    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case KeyboardInterrupt() | typer.Abort():
            return 130
        case BrokenPipeError():
            return 1
        case typer.Exit():
            return error.exit_code
        case FabError() | PaneError():
            message, exit_code = str(error), error.exit_code
        case typer.TyperException():
            message, exit_code = error.format_message(), error.exit_code
            if context := getattr(error, "ctx", None):
                message += f"\nRun '{context.command_path} --help' for usage."
        case OSError():
            message, exit_code = describe_error(error), 1
        case _:
            raise error
    print(f"ERROR: {strip_control_characters(message)}", file=sys.stderr)
    return exit_code
