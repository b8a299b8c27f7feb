"""A minimal shell parser that finds the quoting of each placeholder. It does no I/O."""

import re
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from supervisor.errors import FabError

MAX_NESTING = 50
PLACEHOLDERS = ("{model}", "{effort}")
SUBSTITUTION_MARKER = "$?"
"""The text that represents a command substitution's output in a parsed word."""

_TOKEN = r"\{model\}|\{effort\}|\$\(|."
_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")
_QUOTERS: dict[str, Callable[[str], str]] = {
    "": shlex.quote,
    "'": lambda text: text.replace("'", "'\\''"),
    '"': lambda text: re.sub(r'([\\$`"])', r"\\\1", text),
    "`": lambda text: re.sub(r"([\\`])", r"\\\1", text),
}


class Placeholder(NamedTuple):
    """A placeholder at `start`, and the quotes that a value passes through, innermost first."""

    start: int
    quotes: tuple[str, ...]

    def quote_value(self, text: str) -> str:
        """Escape `text` for each level of quoting around this placeholder."""
        for kind in self.quotes:
            text = _QUOTERS[kind](text)
        return text


class CommandTemplate:
    """A parsed template. `commands` are its top-level simple commands, as unquoted words."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._index = self._nesting = 0
        self.placeholders: list[Placeholder] = []
        self.commands = self._parse_commands("", ())

    def _parse_commands(self, terminator: str, outer_quotes: tuple[str, ...]) -> list[list[str]]:
        commands: list[list[str]] = [[]]
        depth = 0
        while self._index < len(self._text):
            char = self._text[self._index]
            if char == "#":
                self._index += len(self._text[self._index :].partition("\n")[0])
            elif self._text.startswith("\\\n", self._index):
                self._index += 2
            elif char in " \t\n;&|()" or char == terminator:
                self._index += 1
                if char == terminator and not depth:
                    break
                depth += (char == "(") - (char == ")")
                if char not in " \t":
                    commands.append([])
            else:
                commands[-1].append(
                    self._parse_word(terminator, outer_quotes, is_shell_invocation(commands[-1]))
                )
        return [words for words in commands if words]

    def _parse_substitution(self, terminator: str, outer_quotes: tuple[str, ...]) -> None:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise FabError(
                f"the provider command {self._text[:40]!r}… nests more than {MAX_NESTING} "
                "substitutions; move it into a script, and configure the script as the command"
            )
        self._parse_commands(terminator, outer_quotes)
        self._nesting -= 1

    def _parse_word(self, terminator: str, outer_quotes: tuple[str, ...], is_script: bool) -> str:
        word, quote = "", ""
        placeholders_by_offset: dict[int, Placeholder] = {}
        while match := re.compile(_TOKEN, re.S).match(self._text, self._index):
            token = match[0]
            if not quote and (token in " \t\n;&|()" or token == terminator):
                break
            self._index = match.end()
            if token in PLACEHOLDERS:
                placeholders_by_offset[len(word)] = Placeholder(
                    match.start(), (quote, *outer_quotes)
                )
                word += token
            elif token in "'\"" and quote in ("", token):
                quote = "" if quote else token
            elif quote == "'":
                word += token
            elif token == "\\":
                escaped = self._text[self._index : self._index + 1]
                if not quote or escaped in '\\$`"\n':
                    self._index += 1
                    word += escaped.strip("\n")
                else:
                    word += token
            elif token in ("$(", "`"):
                self._parse_substitution(
                    *(("`", ("`", *outer_quotes)) if token == "`" else (")", outer_quotes))
                )
                word += SUBSTITUTION_MARKER
            else:
                word += token
        if is_script and placeholders_by_offset:
            self.placeholders += [
                Placeholder(
                    placeholders_by_offset[inner.start].start,
                    inner.quotes + placeholders_by_offset[inner.start].quotes,
                )
                for inner in CommandTemplate(word).placeholders
                if inner.start in placeholders_by_offset
            ]
        else:
            self.placeholders += placeholders_by_offset.values()
        return word


def is_shell_invocation(words: Sequence[str]) -> bool:
    """Return True if the word after `words` is a nested shell's script, as after `bash -lc`."""
    flags = [word for word in words[-2:] if word != "--"]
    return (
        bool(flags)
        and re.fullmatch(r"-[abd-z]*c[a-z]*", flags[-1]) is not None
        and any(word.rpartition("/")[2] in _SHELLS or word == "$SHELL" for word in words)
    )
