"""In-place edits of a YAML document that change only the lines of the changed values."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from supervisor.errors import BadFileError
from supervisor.storage.yaml.read import compose_nodes, load_mapping
from supervisor.storage.yaml.write import dump_document, format_block, format_inline, is_block

_Splice = tuple[int, int, str]


def rewrite_document(
    text: str, desired: Mapping[str, Any], source: object, text_keys: Collection[str] = ()
) -> str:
    """Return `text` edited to contain `desired`, preserving comments, order, quoting and indent.

    A new key is inserted after the key that precedes it in `desired`. `source` and `text_keys` are
    as for `load_document`. The result is parsed again and rejected if it differs from `desired`,
    which anchors can cause.
    """
    current = load_mapping(text, source, text_keys)
    if current == desired:
        return text
    if text and not text.endswith("\n"):
        text += "\n"
    root = compose_nodes(text)
    if root is None or root.id != "mapping":
        splices = [(len(text), len(text), dump_document(desired))]
    elif root.flow_style:
        splices = [(root.start_mark.index, root.end_mark.index, format_inline(desired))]
    else:
        splices = list(_Editor(text, root).edit_mapping(root, current, desired))
    pieces, position = [], 0
    for start, end, replacement in sorted(splices, key=lambda splice: splice[0]):
        pieces += [text[position:start], replacement]
        position = end
    new_text = "".join(pieces) + text[position:]
    try:
        actual = load_mapping(new_text, source, text_keys)
        if actual == desired or actual == load_mapping(dump_document(desired), source, text_keys):
            return new_text
    except BadFileError:
        pass
    raise BadFileError(source, "cannot be changed safely as it is laid out; edit it by hand")


class _Editor:
    def __init__(self, text: str, root: Any) -> None:
        self.text = text
        indents = (
            value.start_mark.column - key.start_mark.column
            for key, value in root.value
            if value.id == "mapping" and _is_block_node(value)
        )
        self.indent = next((indent for indent in indents if 0 < indent <= 8), 4)

    def edit_mapping(
        self, node: Any, current: Mapping[str, Any], desired: Mapping[str, Any]
    ) -> Iterator[_Splice]:
        pairs = {key.value: (key, value) for key, value in node.value}
        first_position = node.value[0][0].start_mark
        previous_value = None
        for name, item in desired.items():
            if name in pairs:
                key, previous_value = pairs[name]
                if item != current[name]:
                    yield from self.edit_entry(key, previous_value, current[name], item)
            elif name not in current or item != current[name]:
                index = (
                    first_position.index - first_position.column
                    if previous_value is None
                    else self.find_line_end(self.find_value_end(previous_value))
                )
                yield index, index, self.format_lines({name: item}, first_position.column)
        for name, (key, value) in pairs.items():
            if name in current and name not in desired:
                start = key.start_mark.index - key.start_mark.column
                yield start, self.find_line_end(self.find_value_end(value)), ""

    def edit_entry(self, key: Any, value: Any, current: Any, desired: Any) -> Iterator[_Splice]:
        start, end = key.start_mark.index, self.find_value_end(value)
        line_end = self.find_line_end(end)
        if _is_block_node(value) and is_block(desired):
            if value.id == "mapping" and isinstance(desired, Mapping):
                yield from self.edit_mapping(value, current, desired)
                return
            if isinstance(desired, list) and desired[: len(current)] == current:
                yield (
                    line_end,
                    line_end,
                    self.format_lines(desired[len(current) :], value.start_mark.column),
                )
                return
        # A `? key` entry may have no colon. `rewrite_document` then rejects the result.
        colon = self.text.find(":", key.end_mark.index) + 1
        if getattr(value, "flow_style", False) and current:
            yield colon, end, " " + format_inline(desired)
            return
        # The key keeps its spelling, and a comment after a one-line value stays on the key's line.
        head, _, body = self.format_lines({"k": desired}, key.start_mark.column).partition("\n")
        comment = self.text[end:line_end].rstrip("\n") if "\n" not in self.text[start:end] else ""
        yield colon, line_end, f"{head.partition(':')[2]}{comment}\n{body}"

    def format_lines(self, value: Any, column: int) -> str:
        return "".join(line + "\n" for line in format_block(value, column, self.indent))

    def find_value_end(self, node: Any) -> int:
        """Return the index where the text of `node` ends. The parser's end includes comments."""
        while _is_block_node(node):
            node = node.value[-1][1] if node.id == "mapping" else node.value[-1]
        end: int = node.end_mark.index
        if getattr(node, "style", None) in ("|", ">"):
            start: int = node.start_mark.index
            return start + len(re.sub(r"\n\s*\Z", "", self.text[start:end]))
        return end

    def find_line_end(self, position: int) -> int:
        return self.text.find("\n", position) + 1 or len(self.text)


def _is_block_node(node: Any) -> bool:
    return node.id != "scalar" and not node.flow_style
