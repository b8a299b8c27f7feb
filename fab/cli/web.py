"""`fab web`."""

import sys
from typing import Annotated

import typer

from fab.project import require_project


def serve_web(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. 0 selects a free one.")
    ] = 0,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on.")
    ] = "127.0.0.1",
    url: Annotated[
        str, typer.Option(help="The URL that browsers use, behind a tunnel or a proxy.")
    ] = "",
) -> None:
    """Serve a page for answering, reviewing, approving and steering changes.

    The first line of output is its URL. Anyone who has the token in that URL can act as you.

    Example:
      fab web
      fab web --port 8400
    """
    project = require_project().checkout
    from fab.web.server import get_url_path, serve_project

    def print_url(token_url: str) -> None:
        print(token_url, flush=True)
        note = f"The URL is also in {get_url_path(project)}. Press Ctrl-C to stop the server."
        print(note, file=sys.stderr, flush=True)

    serve_project(project, host, port, url, print_url)
