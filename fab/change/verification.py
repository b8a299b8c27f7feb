"""Separating the commands in a plan's `## Verification` section from the prose around them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fab.change.markdown import (
    BULLET_PATTERN,
    CODE_SPAN_PATTERN,
    FENCE_PATTERN,
    PLACEHOLDER_PATTERN,
    MarkdownLine,
    reject_conflict_marker,
    split_table_row,
    strip_comments,
)
from supervisor.errors import BadFileError

MAX_LINE_CHARS = 10_000
MAX_COMMAND_LINES = 200
_SHELLS = ("", "sh", "bash", "zsh", "shell")
_TRANSCRIPTS = ("console", "shell-session", "terminal")
_PROGRAM = re.compile(
    r"[A-Z_][A-Z\d_]*=|[a-z][\w.+/-]*(\s|;|$)|\.{0,2}/|~/|\.\w|[!\[(] |\(cd |\$|\"\$"
)
_SENTENCE_END = re.compile(r"[^\W\d_][)`]?[.!?]$|:$")
_ENGLISH = re.compile(r"[a-z ,]*\b(the|that|should|must|is|are|sure|none|n/a)\b[^|&;<>=\"']*")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|(?<!\S)#[^\n]*""", re.S)
_OPENS_BLOCK = re.compile(
    r"(?:^|;)\s*(?:do|then)$|\{$|^case .* in$|(?<!<)<<-?\s*[A-Za-z_]+(?!.*\)\))"
)
# Outside backticks, a list item or a table cell is a command only if it starts with one of these.
_KNOWN_PROGRAM = re.compile(
    r"(?:[A-Z_][A-Z\d_]*=\S* )*(?:\.{1,2}/\S+|(?:pytest|python[\d.]*|uvx?|tox|nox|ruff|mypy|poetry"
    r"|npm|npx|pnpm|yarn|bun|deno|node|tsc|eslint|jest|vitest|cargo|go|make|just|cmake|ctest|mvn"
    r"|gradle|dotnet|bundle|rake|rspec|mix|swift|composer|bazel|docker|shellcheck|git|grep|diff"
    r"|sh|bash|cd|fab|true|false)(?=\s|$)|test -\w)"
)
_PROSE_WORD = re.compile(r"(?<!\S)(?:a|an|and|to|for|with|in|on|it|pass|passes|succeeds)(?!\S)")
_FILE_NAME = re.compile(r"(?!\.{0,2}/)[\w./*-]*(?:\.(?!sh$)[A-Za-z]\w*|/)(?::[\w:]+)?")
_LABEL = re.compile(r"([^`:]{1,60}?)(?::[*_]*\s|\s[-—–]\s)\s*(.+)|((?i:run|execute))\s+(`.+)")
_COMMAND_LABEL = re.compile(
    r"(?<![a-z])(?:test|lint|build|check|type|format|run|execute|command|verif|compile|unit|e2e"
    r"|integration|smoke|coverage)",
    re.I,
)
_OTHER_LABEL = re.compile(r"\b(?:expect|output|result|file|function|name|manual|optional)", re.I)
_NEGATION = re.compile(r"\b(?:never|not|don['\u2019]t|avoid|skip)\b", re.I)
_TRAILING_NOTE = re.compile(
    r"\.?|:\s.*|\s+(?:[-—–→#(]|<!--).*"
    r"|\s+(?:(?:must|should) )?(?:pass(?:es)?|succeeds?|exits? (?:with )?0)\.?"
    r"|\s+to (?:check|verify|confirm) [^`]*"
)
_COMMAND_COLUMN = re.compile(r"\W*(?:commands?|cmd|run)\W*", re.I)
_NO_COMMANDS = re.compile(
    r"[\W_]*(?:none|n/a|not applicable|no commands?)(?: needed| required)?[*_`)]*"
    r"(?:$|[.,:;](?:\s|$)|\s+[-—–(])",
    re.I,
)


@dataclass
class VerificationSection:
    """A parsed section. With an `error`, `commands` has those that precede it."""

    commands: list[str] = field(default_factory=list)
    # Lines that may contain a command and were not read as one.
    ambiguous_lines: list[MarkdownLine] = field(default_factory=list)
    # Every other line with text, except headings and comments.
    prose_lines: list[MarkdownLine] = field(default_factory=list)
    error: BadFileError | None = None

    @property
    def declares_no_commands(self) -> bool:
        """Whether a line such as `None` states that there is nothing to run."""
        return any(_NO_COMMANDS.match(line.text) for line in self.prose_lines)


def parse_verification(lines: Sequence[MarkdownLine], source: object) -> VerificationSection:
    """Parse a section. A command that continues after `\\`, `&&` or `|` keeps its line breaks."""
    parsed = VerificationSection()
    skipped: list[MarkdownLine] = []
    try:
        for entry in _scan_lines(lines, source):
            if isinstance(entry, str):
                parsed.commands.append(entry)
            else:
                skipped.append(entry)
    except BadFileError as error:
        parsed.error = error
    # Prose may refer to a command that is listed, by its full text or by its first words.
    mentions = {*parsed.commands}
    for command in parsed.commands:
        mentions.update(" ".join(command.split()[:count]) for count in (1, 2, 3))
    for line in skipped:
        is_ambiguous = _may_contain_command(line, mentions)
        (parsed.ambiguous_lines if is_ambiguous else parsed.prose_lines).append(line)
    return parsed


def _scan_lines(lines: Sequence[MarkdownLine], source: object) -> Iterator[str | MarkdownLine]:
    """Yield each command as a string, and each other line that has content as it is."""
    in_paragraph = in_transcript = False
    header: list[str] = []
    remaining_lines = _validate_lines(lines, source)
    for line in remaining_lines:
        text = line.text.strip()
        cells = split_table_row(text) if line.fence is None else []
        header = (header or cells) if cells else header if not text else []
        follows_prose, in_paragraph = in_paragraph, False
        in_transcript = line.fence in _TRANSCRIPTS and (in_transcript or text.startswith("$ "))
        if not text or (text.startswith("#") and (line.fence is not None or "`" not in text)):
            continue
        if PLACEHOLDER_PATTERN.fullmatch(text) or (_NO_COMMANDS.match(text) and "`" not in text):
            yield line
        elif line.fence is not None:
            if line.fence in _SHELLS or (in_transcript and text.startswith("$ ")):
                yield _read_full_command(line, remaining_lines, source)
            elif not in_transcript:
                yield line
        elif not strip_comments(text).strip("-=*_|: "):
            continue
        elif FENCE_PATTERN.match(text) or (text.startswith("<!--") and "-->" not in text):
            cause = "a code fence or comment under `## Verification` is never closed; close it"
            raise BadFileError(source, cause, line.number)
        elif cells:
            yield _parse_table_row(cells, header) or line
        elif command := _parse_list_item(line, source):
            yield command
        elif not follows_prose and _is_command_like(text):
            yield _read_full_command(line, remaining_lines, source)
        else:
            in_paragraph = not (_SENTENCE_END.search(text) or text.startswith("#"))
            yield line


def _validate_lines(lines: Sequence[MarkdownLine], source: object) -> Iterator[MarkdownLine]:
    for line in lines:
        reject_conflict_marker(line, source)
        if len(line.text) > MAX_LINE_CHARS:
            cause = f"is over the limit of {MAX_LINE_CHARS:,} characters; move it into a script"
            raise BadFileError(source, cause, line.number)
        yield line


def _strip_bullet(text: str) -> str:
    return (text[bullet.end() :] if (bullet := BULLET_PATTERN.match(text)) else text).strip()


def _parse_list_item(line: MarkdownLine, source: object) -> str | None:
    """Return the command of a list item or a line, which may follow a label such as `Tests:`."""
    text = _strip_bullet(line.text)
    if text.startswith("`") and text.count("`") == 1:
        cause = "a backtick under `## Verification` is not closed on its line; close it"
        raise BadFileError(source, cause, line.number)
    if command := _parse_code_span(text):
        is_executable_path = "/" in command and text == f"`{command}`"
        return command if is_executable_path or not _FILE_NAME.fullmatch(command) else None
    if BULLET_PATTERN.match(line.text) and (command := _parse_bare_command(text)):
        return command
    match = _LABEL.fullmatch(text)
    if not match or text.startswith("#") or not _is_command_label(match[1] or match[3]):
        return None
    if _is_command_like(text) and not match[1].isalpha():
        return None
    value = match[2] or match[4]
    return _parse_value(value) if len(CODE_SPAN_PATTERN.findall(value)) <= 1 else None


def _parse_table_row(cells: list[str], header: list[str]) -> str | None:
    """Return the value in the `Command` column or, if there is none, the one after a label."""
    for name, cell in zip(header, cells, strict=False):
        if _COMMAND_COLUMN.fullmatch(name):
            is_header = cells is header or _COMMAND_COLUMN.fullmatch(cell)
            return (
                None
                if is_header or len(CODE_SPAN_PATTERN.findall(cell)) > 1
                else _parse_value(cell)
            )
    if len(cells) > 1 and len(CODE_SPAN_PATTERN.findall(" ".join(cells))) == 1:
        is_labelled = _is_command_label(cells[0]) and not _OTHER_LABEL.search("".join(header[1:2]))
        return _parse_value(cells[1]) if is_labelled else None
    return None


def _is_command_label(label: str) -> bool:
    return bool(_COMMAND_LABEL.search(label)) and not (
        _OTHER_LABEL.search(label) or _NEGATION.search(label)
    )


def _parse_value(text: str) -> str | None:
    """Return the command that follows a label or fills a table cell."""
    command = _parse_code_span(text) or _parse_bare_command(text)
    return command if command and _is_shell_syntax(command) else None


def _parse_code_span(text: str) -> str | None:
    """Return the code span that `text` starts with, if at most a remark follows it."""
    span = CODE_SPAN_PATTERN.match(text)
    if span is None or not _TRAILING_NOTE.fullmatch(text, span.end()):
        return None
    code = span[2].strip().removeprefix("$ ")
    is_prose = (
        code.startswith("#") or PLACEHOLDER_PATTERN.fullmatch(code) or _NO_COMMANDS.match(code)
    )
    return None if is_prose else code


def _parse_bare_command(text: str) -> str | None:
    if text.startswith("$ "):
        return text.removeprefix("$ ")
    unquoted = _QUOTED.sub(_mask_quoted_text, text)
    has_prose = _PROSE_WORD.search(unquoted) or re.search(r"\s[-—–→(]\s|\s\(|[:,]\s", unquoted)
    is_complete = not re.search(r"['\"]|[\\&|]$", unquoted)
    is_command = _KNOWN_PROGRAM.match(text) and _is_command_like(text)
    return text if is_command and is_complete and not has_prose else None


def _is_shell_syntax(code: str) -> bool:
    return bool(_PROGRAM.match(code)) and not _FILE_NAME.fullmatch(code)


def _may_contain_command(line: MarkdownLine, mentions: set[str]) -> bool:
    """Return whether a line that was not parsed as a command may be intended as one."""
    text = _strip_bullet(strip_comments(line.text).lstrip("> "))
    if PLACEHOLDER_PATTERN.fullmatch(text.strip("`")):
        return True
    if line.fence is not None:
        return text.startswith("$ ") or bool(_KNOWN_PROGRAM.match(text))
    label = _LABEL.fullmatch(text)
    is_labelled = bool(label and _is_command_label(label[1] or label[3]))
    for span in CODE_SPAN_PATTERN.finditer(text):
        code = span[2].strip().removeprefix("$ ")
        clause = re.split(r"[.;,:] (?!$)", text[max(0, span.start() - 40) : span.start()])[-1]
        if code in mentions or _NEGATION.search(clause) or _NO_COMMANDS.match(code):
            continue
        is_script = code.endswith(".sh") or code.startswith(("bin/", "script/", "scripts/"))
        has_context = " " in code or is_labelled or span.end() == len(text)
        if is_script or _KNOWN_PROGRAM.match(code) or (has_context and _is_shell_syntax(code)):
            return True
    if "`" in text or _NO_COMMANDS.match(text):
        return False
    values = split_table_row(text) or [text, re.split(r"(?i):\s+|\b(?:run|execute)\s+", text)[-1]]
    return any(
        (_KNOWN_PROGRAM.match(value.rstrip(".")) and not _ENGLISH.fullmatch(value))
        or (_is_command_like(value) and re.search(r"\s--?\w|&&|^\S*/|^\$ ", value))
        for value in values
        if value.rstrip(".") not in mentions
    )


def _is_command_like(text: str) -> bool:
    return bool(_PROGRAM.match(text)) and not (
        _SENTENCE_END.search(text) or _ENGLISH.fullmatch(text) or "`" in _QUOTED.sub("", text)
    )


def _read_full_command(
    first: MarkdownLine, remaining_lines: Iterator[MarkdownLine], source: object
) -> str:
    """Return the command that starts on `first`, consuming its continuation lines."""
    command, last = first.text.strip().removeprefix("$ "), first
    while (code := _QUOTED.sub(_mask_quoted_text, command).rstrip()).endswith(
        ("\\", "&&", "|")
    ) or ("'" in code or '"' in code):
        line = next(remaining_lines, None)
        if (
            line is None
            or line.number != last.number + 1
            or line.number > first.number + MAX_COMMAND_LINES
        ):
            cause = (
                "a command under `## Verification` is unfinished; complete it or close its quote"
            )
            raise BadFileError(source, cause, first.number)
        command, last = f"{command}\n{line.text}", line
    if _OPENS_BLOCK.search(code):
        cause = (
            "each line under `## Verification` runs in its own shell; "
            "put this block on one line, or in a script"
        )
        raise BadFileError(source, cause, first.number)
    return command


def _mask_quoted_text(match: re.Match[str]) -> str:
    """Replace quoted text with one plain word, and remove a comment."""
    return "" if match[0].startswith("#") else "x"
