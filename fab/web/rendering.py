"""Templates and Markdown. Every value is escaped, so that a worker's text stays text."""

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.tasklists import tasklists_plugin

from fab.change.resolve import REQUEST_FILE, Change
from fab.intake.request import create_text_request
from fab.view.rows import ChangeRow
from supervisor import timestamps
from supervisor.errors import FabError
from supervisor.storage import files
from supervisor.text import strip_control_characters

_MARKDOWN = MarkdownIt("js-default").disable("image").use(tasklists_plugin)


def render_template(name: str, /, **variables: object) -> str:
    """Return the template `name` rendered with `variables`, without lone surrogates."""
    return _TEMPLATES.get_template(name).render(variables).encode(errors="replace").decode()


def load_templates() -> None:
    """Compile every template, so that no request waits for that."""
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


def render_markdown(text: str) -> Markup:
    """Return `text` as HTML. Its own HTML is escaped, and its images are not loaded."""
    tokens = _MARKDOWN.parse(strip_control_characters(text))
    for token in tokens:
        # The content security policy forbids the inline style of an aligned table cell.
        token.attrs.pop("style", None)
    return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))


def format_title(row: ChangeRow) -> str:
    """Return the first line of the request of `row`, or else its slug as a phrase."""
    stored = row.stored_state
    title = stored and _read_request_title(stored.change)
    return title or format_slug(row.name)


def format_slug(change_name: str) -> str:
    """Return the slug in `change_name` as a phrase."""
    slug = change_name.split("-", 2)[-1].replace("-", " ")
    return slug[:1].upper() + slug[1:]


@lru_cache(10_000)
def _read_request_title(change: Change) -> str:
    with suppress(FabError, OSError):
        return create_text_request(files.read_text(change.dir / REQUEST_FILE)).title
    return ""


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "markdown": render_markdown,
    "printable": strip_control_characters,
    "change_title": format_title,
    "slug_phrase": format_slug,
    "duration": timestamps.format_duration,
    "dollars": lambda cost_usd: f"${cost_usd:,.2f}" if cost_usd else "",
    "local_time": lambda epoch_s: time.strftime("%b %d, %H:%M:%S", time.localtime(epoch_s)),
}
