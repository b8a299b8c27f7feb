"""The URLs. A request for a page that accepts `text/event-stream` gets that page's updates."""

import json
import threading
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from urllib.parse import parse_qs

import anyio
from anyio import to_thread
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from fab.audit.runner import audit_project
from fab.change.arcs import list_arcs
from fab.change.resolve import NoSuchChangeError
from fab.stats.formatting import format_group
from fab.stats.summary import read_stats
from fab.view.arc_progress import read_arc_progress
from fab.view.detail import read_progress
from fab.view.status_reader import READ_ERRORS, StatusSnapshot
from fab.web.actions import ActionForm, StalePageError, perform_action
from fab.web.board import read_board
from fab.web.change_page import open_change_page
from fab.web.inbox import list_inbox_items, read_summaries
from fab.web.rendering import load_templates, render_template
from fab.web.repository_view import RepositoryView
from fab.web.status_feed import StatusFeed
from supervisor.errors import FabError, describe_error

TABS = (
    *("overview", "diff", "intake", "plan", "findings"),
    *("verification", "impact", "timeline", "transcript"),
)
# A write to a log updates no snapshot, so a page that shows a running worker is also polled.
_POLL_INTERVAL_S, _TRANSCRIPT_POLL_INTERVAL_S = 2.0, 0.1
_MAX_FORM_BYTES = 4 << 20

type _PageReader = Callable[[RepositoryView, Request], tuple[str, dict[str, object]]]


def create_app(feed: StatusFeed) -> Starlette:
    """Return the application, without the checks of `SecurityMiddleware`."""
    load_templates()
    site = _Site(feed)
    routes = [
        site.create_page_route("/", _read_inbox),
        site.create_page_route("/board", lambda view, _: ("board.html", read_board(view))),
        site.create_page_route("/audit", _read_audit),
        site.create_page_route("/changes/{change}", _read_change),
        site.create_page_route("/changes/{change}/{tab}", _read_change),
        Route("/actions", site.handle_action, methods=["POST"]),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        site.create_page_route("/{path:path}", _reject_path),
    ]
    return Starlette(routes=routes)


def _read_inbox(view: RepositoryView, _request: Request) -> tuple[str, dict[str, object]]:
    items = list_inbox_items(view, view.rows)
    return "inbox.html", {"items": items, "summaries": read_summaries(items)}


def _read_audit(view: RepositoryView, _request: Request) -> tuple[str, dict[str, object]]:
    groups = read_stats(view.project, 0.0).by_provider
    statistics = {group.name: format_group(group) for group in groups}
    open_arcs = [arc for arc in list_arcs(view.project) if not arc.closed]
    return "audit.html", {
        "audit": audit_project(view.project),
        "statistics": statistics,
        "arcs": read_arc_progress(view.project, open_arcs),
    }


def _read_change(view: RepositoryView, request: Request) -> tuple[str, dict[str, object]]:
    if (tab := request.path_params.get("tab", "overview")) not in TABS:
        return _reject_path(view, request)
    page = open_change_page(view, request.path_params["change"], request.query_params)
    variables = {"page": page, "row": page.row, "tab": tab, "tabs": TABS}
    return f"change_{tab}.html", variables | {
        "items": list_inbox_items(view, [page.row]),
        "progress": " ".join(map(read_progress, page.row.running_attempts)),
    }


def _reject_path(_view: RepositoryView, request: Request) -> tuple[str, dict[str, object]]:
    raise NoSuchChangeError(f"there is no page at {request.url.path}")


class _Site:
    def __init__(self, feed: StatusFeed) -> None:
        self._feed, self._project = feed, feed.reader.project
        self._action_lock = threading.Lock()

    def create_page_route(self, path: str, read_page: _PageReader) -> Route:
        async def handle_request(request: Request) -> Response:
            if "text/event-stream" in request.headers.get("accept", ""):
                updates = self._stream_updates(read_page, request)
                return StreamingResponse(updates, media_type="text/event-stream")
            snapshot = await to_thread.run_sync(self._feed.reader.read_snapshot)
            arguments = (read_page, request, snapshot, False)
            return HTMLResponse(*await to_thread.run_sync(self._render_page, *arguments))

        return Route(path, handle_request)

    async def handle_action(self, request: Request) -> Response:
        try:
            form = await _read_form(request)
            message, status_code = await to_thread.run_sync(self._perform_action, form), 200
        except (FabError, OSError) as error:
            message = describe_error(error)
            status_code = 409 if isinstance(error, StalePageError) else 400
        message = message.encode(errors="replace").decode()
        if "application/json" in request.headers.get("accept", ""):
            return JSONResponse({"message": message}, status_code)
        view = RepositoryView(self._project, self._feed.snapshot)
        heading = "Done" if status_code == 200 else "Nothing was done"
        variables = {"view": view, "is_update": False, "heading": heading, "message": message}
        return HTMLResponse(render_template("message.html", **variables), status_code)

    def _perform_action(self, form: ActionForm) -> str:
        with self._action_lock:
            snapshot = self._feed.reader.read_snapshot()
            return perform_action(RepositoryView(self._project, snapshot), form)

    def _render_page(
        self, read_page: _PageReader, request: Request, snapshot: StatusSnapshot, is_update: bool
    ) -> tuple[str, int]:
        """Return the HTML and the status code. An update has only the page's live region."""
        view = RepositoryView(self._project, snapshot)
        common = {"view": view, "is_update": is_update, "now_s": time.time()}
        try:
            name, variables = read_page(view, request)
            return render_template(name, **common, **variables), 200
        except READ_ERRORS as error:
            is_missing = isinstance(error, NoSuchChangeError)
            heading = "Not found" if is_missing else "This page cannot be read"
            variables = {"heading": heading, "message": describe_error(error)}
            return render_template(
                "message.html", **common, **variables
            ), 404 if is_missing else 500

    async def _stream_updates(self, read_page: _PageReader, request: Request) -> AsyncIterator[str]:
        feed, previous_html = self._feed, ""
        is_transcript = request.path_params.get("tab") == "transcript"
        interval_s = _TRANSCRIPT_POLL_INTERVAL_S if is_transcript else _POLL_INTERVAL_S
        yield "retry: 1000\n\n"
        while not feed.is_closed:
            snapshot, next_update = feed.snapshot, feed.next_update
            arguments = (read_page, request, snapshot, True)
            html, _ = await to_thread.run_sync(self._render_page, *arguments)
            if html != previous_html:
                yield f"data: {json.dumps(previous_html := html)}\n\n"
            has_workers = any(row.running_attempts for row in snapshot.rows)
            with anyio.move_on_after(interval_s if has_workers else None):
                await next_update.wait()


async def _read_form(request: Request) -> ActionForm:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_FORM_BYTES:
            raise FabError(f"the form is over the limit of {_MAX_FORM_BYTES >> 20} MiB; shorten it")
    fields = parse_qs(body.decode(errors="replace"))
    values = {name: texts[-1].replace("\r\n", "\n") for name, texts in fields.items()}
    try:
        return ActionForm.model_validate(values | {"items": fields.get("items", [])})
    except ValidationError as error:
        raise FabError(f"the form's field {error.errors()[0]['loc'][0]} is invalid") from None
