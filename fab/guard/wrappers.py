"""Programs that run other programs, such as `sudo`, `xargs`, `sh -c` and `ssh`. No I/O is done."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile

from fab.guard.command import UNRESOLVED_MARKER, ParsedArguments, ShellCommand, parse_arguments


@dataclass(frozen=True)
class NestedScript:
    """Text that a shell would run."""

    text: str
    cwd: str
    stdin: str = ""


@dataclass(frozen=True)
class _Wrapper:
    """A wrapper's syntax. `joins_operands` is whether it runs its operands as one script."""

    value_options: str = ""
    leading_operand_count: int = 0
    joins_operands: bool = False
    is_remote: bool = False


_SHELLS = ("sh", "ash", "bash", "dash", "fish", "ksh", "zsh")
_CONTAINER = _Wrapper(
    "-e -u -w --env --env-file --user --workdir", leading_operand_count=1, is_remote=True
)
_PYTHON_TOOL = _Wrapper("-p --directory --extra --from --group --project --python --with")
_WRAPPERS = {
    **dict.fromkeys(("builtin", "busybox", "command", "nohup", "setsid"), _Wrapper()),
    **dict.fromkeys(("bundle exec", "pipenv run", "pipx run", "poetry run"), _Wrapper()),
    **dict.fromkeys(("uv run", "uvx"), _PYTHON_TOOL),
    **dict.fromkeys(("docker exec", "docker compose exec", "docker-compose exec"), _CONTAINER),
    **dict.fromkeys(
        ("timeout", "gtimeout"), _Wrapper("-k -s --kill-after --signal", leading_operand_count=1)
    ),
    "podman exec": _CONTAINER,
    "kubectl exec": _Wrapper(
        "-c -n --container --context --namespace", leading_operand_count=1, is_remote=True
    ),
    "doas": _Wrapper("-u"),
    "env": _Wrapper("-C -S -u --chdir --split-string --unset"),
    "eval": _Wrapper(joins_operands=True),
    "exec": _Wrapper("-a"),
    "flock": _Wrapper("-E -c -w --command --timeout", leading_operand_count=1),
    "ionice": _Wrapper("-c -n"),
    "nice": _Wrapper("-n --adjustment"),
    "npx": _Wrapper("-p --package"),
    "ssh": _Wrapper(
        "-D -E -F -J -L -R -b -c -i -l -o -p",
        leading_operand_count=1,
        joins_operands=True,
        is_remote=True,
    ),
    "stdbuf": _Wrapper("-e -i -o"),
    "sudo": _Wrapper("-C -D -T -U -g -h -p -r -t -u --chdir --group --user"),
    "time": _Wrapper("-f -o --format --output"),
    "watch": _Wrapper("-n --interval", joins_operands=True),
    "xargs": _Wrapper("-E -I -L -P -a -d -n -s --arg-file --delimiter --max-args --max-procs"),
}


def unwrap_command(command: ShellCommand) -> Iterator[ShellCommand | NestedScript]:
    """Yield the commands and scripts that `command` runs."""
    program, argument_words = command.program, command.words[1:]
    if program in _SHELLS:
        arguments = parse_arguments(argument_words, ("-o", "-O", "--rcfile"), interspersed=False)
        if arguments.has_option("-c") and arguments.operands:
            yield NestedScript(arguments.operands[0], command.cwd, command.stdin)
        elif not arguments.has_option("-n") and (
            arguments.has_option("-s") or arguments.operands in ((), ("-",))
        ):
            yield NestedScript(command.stdin, command.cwd)
    elif program == "su":
        text = parse_arguments(argument_words, ("-c", "--command")).get_option("-c", "--command")
        yield NestedScript(text or command.stdin, command.cwd)
    elif program == "trap" and argument_words:
        yield NestedScript(argument_words[0], command.cwd)
    elif program == "find":
        for index, word in enumerate(argument_words):
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                words = takewhile(lambda word: word not in (";", "+"), argument_words[index + 1 :])
                yield ShellCommand(
                    tuple(word.replace("{}", UNRESOLVED_MARKER) for word in words), command.cwd
                )
    elif program.startswith("python") and "-m" in argument_words:
        yield replace(command, words=argument_words[argument_words.index("-m") + 1 :])
    elif program == "git" and argument_words[:2] == ("submodule", "foreach"):
        yield NestedScript(
            " ".join(parse_arguments(argument_words[2:], interspersed=False).operands),
            UNRESOLVED_MARKER,
        )
    else:
        for length in range(3):
            if wrapper := _WRAPPERS.get(" ".join((program, *argument_words[:length]))):
                yield from _strip_wrapper(command, wrapper, argument_words[length:])
                return


def _strip_wrapper(
    command: ShellCommand, wrapper: _Wrapper, words: tuple[str, ...]
) -> Iterator[ShellCommand | NestedScript]:
    value_options = wrapper.value_options.split()
    arguments = parse_arguments(words, value_options, interspersed=False)
    if wrapper.leading_operand_count:
        trailing = parse_arguments(
            arguments.operands[wrapper.leading_operand_count :], value_options, interspersed=False
        )
        arguments = ParsedArguments(arguments.options | trailing.options, trailing.operands)
    cwd = UNRESOLVED_MARKER if wrapper.is_remote else command.cwd
    program = command.program
    if program in ("env", "sudo"):
        cwd = os.path.join(
            cwd, arguments.get_option("-C" if program == "env" else "-D", "--chdir") or ""
        )
    words = tuple(dropwhile(re.compile(r"\w+=|-$").match, arguments.operands))
    if wrapper.joins_operands:
        yield NestedScript(" ".join(arguments.operands) or command.stdin, cwd, command.stdin)
    elif program == "env" and (text := arguments.get_option("-S", "--split-string")):
        yield NestedScript(" ".join((text, *words)), cwd, command.stdin)
    elif program == "flock" and (text := arguments.get_option("-c", "--command")):
        yield NestedScript(text, cwd, command.stdin)
    elif program == "xargs" and (replace_string := arguments.get_option("-I")):
        for line in command.stdin.splitlines() or [UNRESOLVED_MARKER]:
            yield ShellCommand(tuple(word.replace(replace_string, line) for word in words), cwd)
    elif program == "xargs":
        yield ShellCommand((*(words or ("echo",)), *command.stdin.split()), cwd)
    elif not (program == "command" and arguments.has_option("-v", "-V")):
        yield ShellCommand(words, cwd, command.stdin)
