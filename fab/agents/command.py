"""Construction of a shell command from a provider's template. This module does no I/O."""

import re
import shlex
from collections.abc import Sequence

from fab.agents.shell import PLACEHOLDERS, CommandTemplate

# A word without spaces. It matches quotes only in pairs, so removing it leaves none unbalanced.
_TOKEN = r"""(?:\\?"[^\s"]*"|'[^\s']*'|\$\([^\s()]*\)|[^\s'"`\\;&|()<>])+"""


def is_templated(template: str) -> bool:
    """Return True if `template` contains a model or effort placeholder."""
    return any(placeholder in template for placeholder in PLACEHOLDERS)


def fill_template(template: str, model: str, effort: str) -> str:
    """Substitute `model` and `effort` into `template`, each quoted as one argument.

    An empty value removes its word and the preceding flag. If `template` has no placeholder,
    `--model` and `--effort` are appended.
    """
    command = template.strip()
    if not is_templated(command):
        flags = (("--model", model), ("--effort", effort))
        return append_arguments(command, [word for flag in flags if flag[1] for word in flag])
    values = dict(zip(PLACEHOLDERS, (model, effort), strict=True))
    command = _remove_placeholders(command, [name for name, value in values.items() if not value])
    for placeholder in sorted(CommandTemplate(command).placeholders, reverse=True):
        end = command.index("}", placeholder.start) + 1
        value = placeholder.quote_value(values[command[placeholder.start : end]])
        command = command[: placeholder.start] + value + command[end:]
    return command


def append_arguments(command: str, arguments: Sequence[str]) -> str:
    """Append `arguments` to `command`, quoted so that the shell does not interpret them."""
    return " ".join((command.strip(), *map(shlex.quote, arguments)))


def get_skill_prefix(provider_name: str) -> str:
    """Return the character that starts a skill invocation in the provider's CLI."""
    return "$" if provider_name == "codex" else "/"


def format_skill_prompt(provider_name: str, skill: str, args: str = "") -> str:
    """Return the prompt that invokes `skill` with `args`. It is not quoted for a shell."""
    return f"{get_skill_prefix(provider_name)}{skill}{' ' if args else ''}{args}"


def _remove_placeholders(command: str, placeholders: Sequence[str]) -> str:
    if not placeholders:
        return command
    result, position = "", 0
    flag_index: int | None = None
    for token in re.finditer(_TOKEN, command):
        gap, word, position = command[position : token.start()], token[0], token.end()
        separator = gap[: len(gap.replace("\\\n", "  ").rstrip(" \t"))]
        if not any(placeholder in word for placeholder in placeholders):
            flag_index = (
                len(result + separator) if word.startswith("-") and "=" not in word else None
            )
            result += gap + word
            continue
        is_value = flag_index is not None and not separator and not word.startswith("-")
        result, flag_index = result[:flag_index] if is_value else result + separator, None
    return (result + command[position:]).strip()
