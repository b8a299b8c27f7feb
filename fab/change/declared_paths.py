"""The unexpanded globs that a change declares under `## Write Set` or `write_set:`."""

import re
from collections.abc import Iterator

from fab.change.markdown import BULLET_PATTERN, MarkdownDocument, extract_front_matter
from fab.change.resolve import Change
from fab.change.status import read_status_text
from supervisor.errors import BadFileError
from supervisor.storage import yaml

_LISTED_GLOB = re.compile(r"""\s*(?:`([^`]+)`|["']?([^\s`"']+)["']?)(,?)""")


_Entries = list[tuple[int | None, str]]


def read_declared_paths(
    change: Change, documents: list[MarkdownDocument]
) -> Iterator[tuple[object, _Entries]]:
    """Yield each declaration's source file, with the line number and text of its entries."""
    texts: list[tuple[object, str]] = [(change.status_path, read_status_text(change))]
    for document in documents:
        texts.append((document.source, extract_front_matter(document.text)))
        if entries := list(_parse_write_set_section(document)):
            yield document.source, entries
    for source, text in texts:
        if not (key := re.search(r"^(write[_-]set) *:", text, re.M | re.I)):
            continue
        line = text.count("\n", 0, key.start()) + 1
        value = yaml.load_mapping(text, source, (key[1],)).get(key[1])
        items = [value] if isinstance(value, str) else value
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            yield source, [(line, item) for item in items]
        elif value is not None:
            raise BadFileError(source, f"`{key[1]}` should be a list of globs; correct it", line)


def _parse_write_set_section(document: MarkdownDocument) -> Iterator[tuple[int | None, str]]:
    """Yield the globs at the start of each list item or code line. The rest is a comment."""
    for line in document.get_section("Write Set") or ():
        bullet = BULLET_PATTERN.match(line.text)
        text = line.text[bullet.end() :] if bullet else line.text if line.fence is not None else ""
        for item in _LISTED_GLOB.finditer("" if text.lstrip().startswith("#") else text):
            yield line.number, item[1] or item[2].rstrip(",:")
            if not item[0].endswith(","):
                break
