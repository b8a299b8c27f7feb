"""The marked blocks of an index.

A generated index has a manual block, which belongs to the user. A user's file that serves as an
index, such as README.md, has a generated block, which belongs to fab.
"""

import re
from typing import NamedTuple

MANUAL_NAMES = ("manual", "curated")
GENERATED_NAME = "generated"


class MarkedBlock(NamedTuple):
    """A file split at the block `name`. `content` has neither markers nor outer blank lines."""

    before: str
    name: str
    content: str
    after: str

    def replace_content(self, content: str) -> str:
        """Return the whole file with `content` in the block."""
        return self.before + format_block(self.name, content) + self.after


def format_block(name: str, content: str) -> str:
    """Return the block `name` with its markers, without a final newline."""
    return f"<!-- fab docs-index:{name}:start -->\n{content}\n<!-- fab docs-index:{name}:end -->"


def find_block(text: str, *names: str) -> MarkedBlock | None:
    """Return the block of `text` that has one of `names`, or None.

    Raise ValueError unless its markers are one pair: the user's text would then be ambiguous.
    """
    pattern = rf"^[ \t]*(<!-- fab docs-index:({'|'.join(names)}):(start|end) -->)"
    # An end marker may follow text on its line, but one that is quoted as code is text.
    pattern += rf"|(?<!`)(<!-- fab docs-index:({'|'.join(names)}):(end) -->)[ \t]*$"
    markers = list(re.finditer(pattern, text, re.M)) if "<!-- fab docs-index:" in text else []
    if not markers:
        return None
    if [marker[3] or marker[6] for marker in markers] != ["start", "end"]:
        raise ValueError(
            f"needs exactly one start marker and then one end marker for its {names[0]} block"
        )
    start, end = markers
    content = text[start.end() : end.start()].strip("\n")
    return MarkedBlock(text[: start.start(1)], start[2], content, text[end.end() :])
