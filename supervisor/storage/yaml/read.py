"""YAML parsing into plain Python values, with size limits and errors that name file and line.

Values are built from the C parser's events instead of by ruamel's constructor. That is four times
faster, enforces the nesting limit before any deep recursion, and leaves timestamps as strings.
"""

import marshal
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from _ruamel_yaml import CParser
from ruamel.yaml import YAML, events
from ruamel.yaml.composer import ComposerError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scanner import ScannerError

from supervisor.errors import BadFileError
from supervisor.storage import files

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 100
MAX_VALUES = 500_000

# A run parses the same small files repeatedly. Values are cached marshalled, so each caller gets
# its own copy.
_CACHE_MAX_ENTRIES, _CACHE_MAX_BYTES = 1024, 4096
_parse_cache: dict[tuple[str, frozenset[str]], bytes] = {}

# Only the C parser rejects `[npm run test:unit]`, so such a file uses the pure Python parser.
_COLON_IN_FLOW = "found unexpected ':'"
_KEYWORD_VALUES = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(r"[-+]?(?:(\d{1,100})|(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d+)?)", re.A)


class PlainScalar(str):
    """A string that is written without quotes, such as a timestamp in a fab-kit file."""


def parse_scalar(text: str) -> Any:
    """Convert the unquoted scalar `text` to None, a boolean, a number or a string."""
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    if text[0] in "+-.0123456789" and (number := _NUMBER.fullmatch(text)):
        return int(text) if number[1] else float(text)
    return text


def load_document(text: str, source: object, text_keys: Collection[str] = ()) -> Any:
    """Parse one document. `source` names it in errors.

    Keys are always strings, as is every non-empty scalar under one of `text_keys`, so that an id
    such as `1e10`, `0123` or `true` stays as written.
    """
    if len(text) > _CACHE_MAX_BYTES:
        return _parse_document(text, source, text_keys)
    key = text, frozenset(text_keys)
    if (cached := _parse_cache.get(key)) is not None:
        return marshal.loads(cached)
    value = _parse_document(text, source, text_keys)
    if len(_parse_cache) >= _CACHE_MAX_ENTRIES:
        _parse_cache.clear()
    _parse_cache[key] = marshal.dumps(value)
    return value


def _parse_document(text: str, source: object, text_keys: Collection[str]) -> Any:
    try:
        try:
            return _Builder(
                CParser(text.encode(errors="replace")).get_event, source, text_keys
            ).build_document()
        except ScannerError as error:
            if error.problem != _COLON_IN_FLOW:
                raise
        return _Builder(
            _create_pure_parser().parse(text).__next__, source, text_keys
        ).build_document()
    except YAMLError as error:
        raise _convert_error(error, text, source) from None


def load_mapping(text: str, source: object, text_keys: Collection[str] = ()) -> dict[str, Any]:
    """Parse a document that must be a mapping or empty. See `load_document`."""
    value = load_document(text, source, text_keys)
    if value is not None and not isinstance(value, dict):
        raise BadFileError(source, "should hold `key: value` lines; correct it or restore it")
    return value or {}


def load_file(path: Path, text_keys: Collection[str] = ()) -> dict[str, Any]:
    """Parse the file at `path`, which must contain a mapping or be empty."""
    return load_mapping(files.read_text(path, MAX_BYTES), path, text_keys)


def compose_nodes(text: str) -> Any:
    """Return the node tree, with source positions, of `text` that `load_document` accepts."""
    try:
        composer = _Composer(text)
        roots = [composer.get_node() for _ in iter(composer.check_node, False)]
    except ScannerError, ComposerError:
        # The C composer also refuses an anchor that is defined again, which YAML allows.
        parser = _create_pure_parser()
        parser.composer.warn_double_anchors = False
        try:
            roots = list(parser.compose_all(text))
        except YAMLError as error:
            raise _convert_error(error, text, "the file being read") from None
    # `load_document` skips empty documents, such as the one after a trailing `---`.
    return next((root for root in roots if root.id != "scalar"), roots[0] if roots else None)


def _create_pure_parser() -> YAML:
    return YAML(typ="safe", pure=True)


def find_key_line(text: str, path: Sequence[str]) -> int | None:
    """Return the line number of the deepest existing key along `path` in the valid YAML `text`."""
    node, line = compose_nodes(text), None
    for name in path:
        pairs = node.value if node is not None and node.id == "mapping" else ()
        key, node = next((pair for pair in pairs if pair[0].value == name), (None, None))
        if key is not None:
            line = key.start_mark.line + 1
    return line


class _Composer(CParser):  # type: ignore[misc]
    """The C composer without tag resolution, because only node positions are used."""

    def resolve(self, *_: object) -> None:
        return None

    descend_resolver = ascend_resolver = resolve


class _Builder:
    def __init__(
        self, next_event: Callable[[], Any], source: object, text_keys: Collection[str]
    ) -> None:
        self.next_event = next_event
        self.source = source
        self.text_keys = text_keys
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.value_count = 0

    def build_document(self) -> Any:
        self.next_event()
        value = None
        while isinstance(self.next_event(), events.DocumentStartEvent):
            event = self.next_event()
            document = self.build_value(event, 0, False)
            if value is not None and document is not None:
                raise self.create_error(
                    event, "a second YAML document starts here; remove the `---`"
                )
            value = value if document is None else document
            self.next_event()
        return value

    def build_value(self, event: Any, depth: int, as_text: bool) -> Any:
        initial_count = self.value_count
        self.value_count += 1
        event_type = type(event)
        if event_type is events.ScalarEvent:
            is_plain = not event.style and event.tag != "tag:yaml.org,2002:str"
            value = (
                parse_scalar(event.value)
                if is_plain and not (as_text and event.value)
                else event.value
            )
        elif event_type is events.AliasEvent:
            if event.anchor not in self.anchors:
                raise self.create_error(
                    event, f"*{event.anchor} names no anchor; put text in quotes"
                )
            value, size = self.anchors[event.anchor]
            self.value_count += size
        elif depth >= MAX_DEPTH:
            raise self.create_error(
                event, f"is nested over the limit of {MAX_DEPTH} levels; flatten it"
            )
        elif event_type is events.MappingStartEvent:
            value = self.build_mapping(depth + 1, as_text)
        else:
            value = []
            while type(item := self.next_event()) is not events.SequenceEndEvent:
                value.append(self.build_value(item, depth + 1, as_text))
        if self.value_count > MAX_VALUES:
            raise self.create_error(
                event, f"expands past the limit of {MAX_VALUES:,} values; shorten it"
            )
        if event.anchor and event_type is not events.AliasEvent:
            self.anchors[event.anchor] = value, self.value_count - initial_count
        return value

    def build_mapping(self, depth: int, as_text: bool) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self.next_event()) is not events.MappingEndEvent:
            if type(event) is not events.ScalarEvent:
                raise self.create_error(
                    event, "a key must be text; put text that has braces in quotes"
                )
            key = event.value
            if key in entries:
                raise self.create_error(event, f'the key "{key}" appears twice; keep one')
            value = self.build_value(self.next_event(), depth, as_text or key in self.text_keys)
            if key == "<<" and not event.style:
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise self.create_error(event, "`<<` can only merge mappings")
                    merged = base | merged
            else:
                entries[key] = value
        return merged | entries if merged else entries

    def create_error(self, event: Any, cause: str) -> BadFileError:
        return BadFileError(self.source, cause, event.start_mark.line + 1)


def _convert_error(error: YAMLError, text: str, source: object) -> BadFileError:
    if marker := re.search(r"^<{7}( |$)", text, re.M):
        line = text.count("\n", 0, marker.start()) + 1
        return BadFileError(source, "holds merge-conflict markers; resolve the conflict", line)
    if not isinstance(error, MarkedYAMLError):
        return BadFileError(source, "holds control characters; remove them, or restore the file")
    line = (error.problem_mark or error.context_mark).line + 1
    if re.match(r" *\t", "".join(text.split("\n")[line - 1 : line])):
        return BadFileError(source, "is indented with a tab, which YAML forbids; use spaces", line)
    problem = error.problem or error.context
    return BadFileError(source, f"is not valid YAML ({problem}); correct that line", line)
