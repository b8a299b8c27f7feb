"""One memory file: its front matter, description and title.

Front matter is read line by line, not as YAML: descriptions are prose, often with a `: ` that YAML
would refuse, and a row shows the text between the quotes as it was written, as fab-kit's do.
"""

import re
from dataclasses import dataclass

HTML_SUFFIXES = (".html", ".htm")

_OPENING = re.compile(r"\s*---[ \t]*(?:\n|\Z)")
_CLOSING = re.compile(r"^[ \t]*---[ \t]*$", re.M)
_DESCRIPTION = re.compile(
    r"^description[ \t]*:(.*(?:(?:\n[ \t]*(?=\n))*\n[ \t]+\S.*)*)", re.M | re.I
)
_QUOTED = re.compile(r""""((?:[^"\\]|\\.)*)"\s*(?:#.*)?|'((?:[^']|'')*)'\s*(?:#.*)?""")
_BLOCK_SCALAR = re.compile(r"[>|][-+\d]*\s*(?:#.*)?")


@dataclass(frozen=True)
class PageDescription:
    """A description. `text` is as written, without the enclosing `quote` character."""

    text: str = ""
    quote: str = ""
    is_unterminated: bool = False

    @property
    def escaped_text(self) -> str:
        """The text escaped for double quotes. Parsing and escaping it again is idempotent."""
        if self.quote == '"':
            return self.text
        text = self.text.replace("''", "'") if self.quote else self.text
        return text.replace("\\", "\\\\").replace('"', '\\"')

    @property
    def unescaped_text(self) -> str:
        """The text without the escapes of quotes and backslashes that double quotes require."""
        return re.sub(r'\\(["\\])', r"\1", self.text) if self.quote == '"' else self.text


@dataclass(frozen=True)
class MemoryPage:
    """A parsed file. `fields` are the front matter lines other than the description."""

    text: str = ""
    body: str = ""
    description: PageDescription = PageDescription()
    fields: tuple[str, ...] = ()
    is_unclosed: bool = False
    html_title: str = ""

    @property
    def title(self) -> str:
        """The first level-one heading or the HTML title, or ""."""
        heading = re.search(r"^[ \t]*# +(\S.*)", self.body, re.M)
        return heading[1].strip() if heading else self.html_title


def parse_page(text: str) -> MemoryPage:
    """Split `text` into its description, other front matter and body."""
    opening = _OPENING.match(text)
    if not opening:
        return MemoryPage(text, text)
    closing = _CLOSING.search(text, opening.end())
    front_matter = text[opening.end() : closing.start() if closing else None]
    match = _DESCRIPTION.search(front_matter)
    description = _parse_description(match[1]) if match else PageDescription()
    if not closing:
        return MemoryPage(text, text, description, is_unclosed=True)
    fields = tuple(line for line in _DESCRIPTION.sub("", front_matter).split("\n") if line.strip())
    return MemoryPage(text, text[closing.end() :], description, fields)


def parse_html_page(text: str) -> MemoryPage:
    """Read the `<title>` and the `<meta name="description">` in the head of the HTML `text`."""
    from html.parser import HTMLParser

    values = {"title": "", "description": ""}

    class HeadParser(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            attributes = {name: value or "" for name, value in attrs}
            if tag == "meta" and attributes.get("name", "").lower() == "description":
                values["description"] = values["description"] or attributes.get("content", "")

        def handle_data(self, data: str) -> None:
            if self.lasttag == "title" and not values["title"]:
                values["title"] = data

    HeadParser().feed(re.split(r"(?i)</head\s*>|<body\b", text, maxsplit=1)[0])
    title, description = (" ".join(value.split()) for value in values.values())
    return MemoryPage(description=PageDescription(description), html_title=title)


def _parse_description(value: str) -> PageDescription:
    first, *rest = (line.strip() for line in value.split("\n"))
    if _BLOCK_SCALAR.fullmatch(first):
        return PageDescription(" ".join(filter(None, rest)))
    value = " ".join(filter(None, (first, *rest)))
    if not value.startswith(('"', "'")):
        return PageDescription(re.split(r"(?:^|\s)#", value, maxsplit=1)[0].rstrip())
    if quoted := _QUOTED.fullmatch(value):
        return PageDescription(quoted[1] or quoted[2] or "", value[0])
    if len(value) > 1 and value[-1] == value[0]:
        return PageDescription(value[1:-1])
    return PageDescription(value, is_unterminated=True)
