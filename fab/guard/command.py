"""A simple shell command, and a parser for conventional program arguments."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

UNRESOLVED_MARKER = "\ufffd"
"""The character that represents text in a word that is known only at run time."""


@dataclass(frozen=True)
class ShellCommand:
    """A simple command. `words` are expanded and unquoted; `outputs` are redirection targets."""

    words: tuple[str, ...]
    cwd: str
    stdin: str = ""
    outputs: tuple[str, ...] = ()

    @property
    def program(self) -> str:
        """The base name of the executable."""
        return os.path.basename(self.words[0]) if self.words else ""

    def resolve_path(self, word: str) -> str | None:
        """Return the absolute path that the argument `word` names, or None if it is unknown."""
        path = os.path.normpath(os.path.join(self.cwd, word))
        return "/" + path.lstrip("/") if word and path.startswith("/") else None


@dataclass(frozen=True)
class ParsedArguments:
    """Options and operands. `-rf` counts as `-r` and `-f`, and `--a=b` as `--a`."""

    options: dict[str, str]
    operands: tuple[str, ...]

    def has_option(self, *names: str) -> bool:
        """Return True if any option in `names` is present."""
        return any(name in self.options for name in names)

    def get_option(self, *names: str) -> str | None:
        """Return the value of the first option in `names` that is present."""
        return next((self.options[name] for name in names if name in self.options), None)


def parse_arguments(
    words: Sequence[str], value_options: Collection[str] = (), interspersed: bool = True
) -> ParsedArguments:
    """Split `words` into options and operands.

    `value_options` are the options that take a value. If `interspersed` is False, the first operand
    ends the options.
    """
    options: dict[str, str] = {}
    operands: list[str] = []
    remaining_words = iter(words)
    for word in remaining_words:
        if word == "--":
            break
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            options[name] = (
                next(remaining_words, "") if name in value_options and not equals else value
            )
        elif word.startswith("-") and word != "-":
            for end, letter in enumerate(word[1:], 2):
                takes_value = f"-{letter}" in value_options
                options[f"-{letter}"] = (
                    (word[end:] or next(remaining_words, "")) if takes_value else ""
                )
                if takes_value:
                    break
        else:
            operands.append(word)
            if not interspersed:
                break
    return ParsedArguments(options, (*operands, *remaining_words))
