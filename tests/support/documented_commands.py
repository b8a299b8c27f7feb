"""Extraction of the `fab …` commands in Markdown, and parsing with the real command tree."""

import re
import shlex
from dataclasses import dataclass
from itertools import pairwise

import typer
from typer.core import TyperGroup

from fab.cli.command_registry import root_group

WILDCARD = "\0"
_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*([\w-]*)")
_SHELLS = ("", "sh", "bash", "shell", "console", "zsh")
_START = re.compile(
    r"""(?:^\s*(?:\$ )?|\$\(|(?:\||&&|;|\bif !?|\bdo) +)(?:\w+=\S+ +)*fab +(?=\S)"""
)
_PLACEHOLDER = re.compile(r"<[^<>\s][^<>]*>|\$?\{[^{}]*\}|\$\([^()]*\)|\$[A-Za-z_]\w*")
_UNTIL_OPERATOR = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|(?!\s\d?>|\s#)[^|;&<>)])*""")


@dataclass(frozen=True)
class DocumentedCommand:
    """`text` is what follows `fab`. In prose, a command may be named without its arguments."""

    line: int
    text: str
    is_in_prose: bool


def find_documented_commands(markdown):
    """Find every `fab` command in the code blocks and code spans of `markdown`."""
    fence = language = None
    for number, line in enumerate(markdown.replace("\\\n", "\1").split("\n"), 1):
        line = line.replace("\1", " ")
        if (fence_match := _FENCE.match(line)) and (
            fence is None or fence_match[1].startswith(fence)
        ):
            fence, language = (None, None) if fence else fence_match.groups()
            continue
        is_script = language in _SHELLS and "`" not in line
        if is_script and language == "console" and not line.lstrip().startswith("$ "):
            continue
        for code in [line] if is_script else re.findall(r"`([^`]+)`", line):
            code = code.replace("\\|", "|")
            for start in _START.finditer(code):
                yield DocumentedCommand(number, code[start.end() :], not is_script)


def expand_synopsis(text):
    """Expand the synopsis `text` to argument lists, with every option and each side of `a|b`."""
    text = _PLACEHOLDER.sub(WILDCARD, _PLACEHOLDER.sub(WILDCARD, text))
    if group := re.search(r"(?<![^\s\0])\[([^\[\]]*)\]|\(([^()\"']*\|[^()\"']*)\)", text):
        for choice in (group[1] or group[2] or "").split("|"):
            yield from expand_synopsis(text[: group.start()] + choice.strip() + text[group.end() :])
    elif group := re.search(r"(?<!\S)[\w-]+(?:\|[\w-]+)+(?!\S)", text):
        for choice in group[0].split("|"):
            yield from expand_synopsis(text[: group.start()] + choice + text[group.end() :])
    else:
        words = shlex.split(_UNTIL_OPERATOR.match(text)[0].replace("…", "..."))
        words = (word.removesuffix("...") or "..." for word in words)
        yield [WILDCARD if re.fullmatch(r"[A-Z][A-Z_]*", word) else word for word in words]


def get_parse_error(documented_command):
    """Return the usage error for `documented_command`, or None. The command is not run."""
    try:
        for args in expand_synopsis(documented_command.text):
            _parse_command(
                root_group.build_typer_group("fab"),
                "fab",
                args,
                None,
                documented_command.is_in_prose,
            )
    except typer.TyperException as error:
        return error.format_message()
    except (ValueError, ImportError) as error:
        return str(error)
    return None


def _parse_command(command, name, args, parent, in_prose):
    ctx = command.context_class(command, info_name=name, parent=parent, **command.context_settings)
    value_options = [p for p in command.params if p.param_type_name == "option" and not p.is_flag]
    flags = {flag for option in value_options for flag in option.opts}
    if in_prose and args and args[-1] in flags:
        args = [*args, WILDCARD]
    elided = False
    if not isinstance(command, TyperGroup):
        args = [WILDCARD if b == "..." and a in flags else b for a, b in pairwise(["", *args])]
        elided = "..." in args
        args = [word for word in args if word != "..."]
    values, rest, _ = command.make_parser(ctx).parse_args(list(args))
    if isinstance(command, TyperGroup):
        if rest and WILDCARD not in rest[0] and rest[0] != "...":
            name, command, rest = command.resolve_command(ctx, rest)
            _parse_command(command, name, rest, ctx, in_prose)
        return
    if rest and not ctx.allow_extra_args:
        ctx.fail(f"unexpected arguments {rest}")
    provided_values = {key: value for key, value in values.items() if value not in (None, ())}
    positional = any(
        p.name in provided_values for p in command.params if p.param_type_name == "argument"
    )
    is_only_named = elided or "help" in provided_values or (in_prose and not positional)
    for param in command.params:
        if param.name not in provided_values:
            if param.required and not is_only_named:
                ctx.fail(f"{param.name} is missing")
        elif repr(WILDCARD)[1:-1] not in repr(provided_values[param.name]):
            param.get_runtime_param().coerce(provided_values[param.name], param, ctx)


def collect_parse_errors(paths, base):
    """Return the number of commands in `paths`, and a line for each that does not parse."""
    commands = [
        (path, documented_command)
        for path in paths
        for documented_command in find_documented_commands(path.read_text())
    ]
    errors_by_command = {}
    for _, documented_command in commands:
        key = documented_command.text, documented_command.is_in_prose
        if key not in errors_by_command:
            errors_by_command[key] = get_parse_error(documented_command)
    return len(commands), [
        f"{path.relative_to(base)}:{documented_command.line}: "
        f"fab {documented_command.text}: {cause}"
        for path, documented_command in commands
        if (cause := errors_by_command[documented_command.text, documented_command.is_in_prose])
    ]
