"""Listening, publishing the URL, and serving until a signal arrives."""

import gc
import os
import secrets
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import uvicorn

from fab.events.web_link import publish_web_address
from fab.guard.approvals import get_main_checkout, is_worker
from fab.project import Project
from fab.sandbox.known_paths import SECRETS_DIRECTORY
from fab.web.routes import create_app
from fab.web.security import SecurityMiddleware
from fab.web.status_feed import StatusFeed
from fab.worktrees.location import hash_path
from supervisor.errors import FabError, UsageError
from supervisor.storage import files


def get_url_path(project: Project) -> Path:
    """Return the link to the file that has the URL with the token."""
    return get_main_checkout(project).run_dir / "web-url"


def serve_project(
    project: Project, host: str, port: int, public_url: str, on_listening: Callable[[str], None]
) -> None:
    """Serve `project` until SIGINT, SIGTERM or SIGHUP. `on_listening` gets the URL with the token.

    `public_url` is the address that browsers use, if that is not `host` and `port`.
    """
    if is_worker():
        raise FabError("a worker cannot start `fab web`; the user must run it")
    origin = _parse_origin(public_url) if public_url else ""
    with ExitStack() as stack:
        stack.enter_context(_lock_server(project))
        listener = stack.enter_context(_create_listener(host, port))
        address, port = listener.getsockname()[:2]
        name = socket.gethostname().lower() if address in ("0.0.0.0", "::") else host.lower()
        base_url = origin or f"http://{f'[{name}]' if ':' in name else name}:{port}"
        token, feed = secrets.token_urlsafe(32), StatusFeed(project)
        host_names = (name, address, urlsplit(base_url).hostname or name)
        app = SecurityMiddleware(create_app(feed), token, port, host_names, origin)
        url = f"{base_url}/?token={token}"
        stack.enter_context(_store_url(project, url))
        stack.callback(publish_web_address(project, base_url).unlink, missing_ok=True)
        # An access log would have the token.
        config = uvicorn.Config(
            app,
            access_log=False,
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        anyio.run(_run_server, _Server(config), listener, feed, lambda: on_listening(url))


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to `_run_server`, since uvicorn raises them again before any clean-up."""
        yield


async def _run_server(
    server: _Server, listener: socket.socket, feed: StatusFeed, on_ready: Callable[[], None]
) -> None:
    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal_numbers.append(signal.SIGHUP)
    with anyio.open_signal_receiver(*signal_numbers) as signals:

        async def stop_on_signal() -> None:
            await anext(signals)
            feed.close_streams()
            server.should_exit = True

        async with anyio.create_task_group() as tasks:
            await tasks.start(feed.watch_files)
            tasks.start_soon(stop_on_signal)
            gc.freeze()
            on_ready()
            await server.serve([listener])
            tasks.cancel_scope.cancel()


@contextmanager
def _lock_server(project: Project) -> Iterator[None]:
    run_directory = files.create_private_directory(get_main_checkout(project).run_dir)
    url_path = get_url_path(project)
    if (descriptor := files.try_lock(run_directory / "web.lock")) is None:
        raise FabError(f"`fab web` is already running here; its URL is in {url_path}")
    try:
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _store_url(project: Project, url: str) -> Iterator[None]:
    """Keep `url` in the directory that the sandboxes of all repositories hide, and link to it."""
    link = get_url_path(project)
    path = Path.home() / SECRETS_DIRECTORY / f"web-url-{hash_path(link)}"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    try:
        files.write_atomic(path, url + "\n", files.PRIVATE_MODE)
        link.unlink(missing_ok=True)
        link.symlink_to(path)
        yield
    finally:
        link.unlink(missing_ok=True)
        path.unlink(missing_ok=True)


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        raise FabError(f"cannot listen: {error}; choose another --port or --host") from None
    # Accepted sockets inherit it. asyncio sets it only on sockets that it has created.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _parse_origin(url: str) -> str:
    error = UsageError(f'--url "{url}" is not of the form https://NAME or http://NAME:PORT')
    try:
        parts = urlsplit(url.lower().removesuffix("/"))
        default_port = {"http": 80, "https": 443}[parts.scheme]
        has_default_port = parts.port == default_port
    except ValueError, KeyError:
        raise error from None
    if not parts.hostname or parts.path or parts.query or parts.fragment or "@" in parts.netloc:
        raise error
    address = parts.netloc.rpartition(":")[0] if has_default_port else parts.netloc
    return f"{parts.scheme}://{address}"
