"""Delivery of a notification by HTTP POST, with redirects, retries and credentials in the URL."""

import base64
import html
import json
import ssl
import string
import urllib.request
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from time import sleep, time
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

TIMEOUT_S = 30
_RETRY_DELAYS_S = (1, 2, 4, 8)
_MAX_RETRY_AFTER_S = 900
_MAX_REQUESTS = 10
_TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)


class _DeliveryError(Exception):
    """A failure that a retry cannot fix."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Reports a redirect as an HTTPError. urllib would repeat the POST as a GET with no body."""

    def redirect_request(self, *_args: Any, **_options: Any) -> None:
        return None


def post_notification(notification: dict[str, Any], url: str) -> str | None:
    """Post `notification` to `url`. Return None, or a cause that does not quote `url`."""
    delays_s = list(_RETRY_DELAYS_S)
    while True:
        retry_after_s = None
        try:
            _send_request(build_request(notification, url))
            return None
        except HTTPError as error:
            failure, is_transient = f"HTTP {error.code}", error.code in _TRANSIENT_STATUSES
            retry_after_s = _parse_retry_after(error.headers.get("Retry-After", ""))
        except OSError as error:
            cause = error.reason if isinstance(error, URLError) else error
            failure = getattr(cause, "strerror", None) or "no response"
            # URLError means that the request was not sent, so a retry cannot duplicate it.
            is_transient = isinstance(error, URLError) and not isinstance(cause, ssl.SSLError)
        except HTTPException, ValueError:
            return "a malformed URL or reply"
        except _DeliveryError as error:
            return str(error)
        if not (is_transient and delays_s):
            return failure
        delay_s = delays_s.pop(0)
        sleep(delay_s if retry_after_s is None else min(retry_after_s, _MAX_RETRY_AFTER_S))


def build_request(notification: dict[str, Any], url: str) -> urllib.request.Request:
    """Build the POST request for `url`: plain text for ntfy, or else Slack-compatible JSON."""
    url_parts = urlsplit(url)
    # Some firewalls reject urllib's default User-Agent.
    headers = {"User-Agent": "fab"}
    if url_parts.scheme.startswith("ntfy+") or "ntfy" in (url_parts.hostname or ""):
        priority = "high" if notification["event"] == "needs-person" else "default"
        headers |= {"Title": notification["title"], "Priority": priority}
        content_type, body = "text/plain", notification["text"]
    else:
        text = html.escape(f"{notification['title']}: {notification['text']}", False)
        content_type, body = "application/json", json.dumps(notification | {"text": text})
    url = url_parts._replace(scheme=url_parts.scheme.removeprefix("ntfy+")).geturl()
    return _create_request(
        url, body.encode(errors="replace"), headers | {"Content-Type": content_type}
    )


def _create_request(url: str, body: Any, headers: dict[str, str]) -> urllib.request.Request:
    """Percent-encode `url`, and move its credentials to an `Authorization` header."""
    parts = urlsplit(url)
    if parts.username is not None:
        credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        headers = headers | {"Authorization": f"Basic {base64.b64encode(credentials).decode()}"}
    address = parts.netloc.rpartition("@")[2].encode("idna").decode()
    url = quote(parts._replace(netloc=address).geturl(), safe=string.punctuation)
    return urllib.request.Request(url, body, headers)


def _send_request(request: urllib.request.Request) -> None:
    opener = urllib.request.build_opener(_NoRedirects)
    for _ in range(_MAX_REQUESTS):
        try:
            opener.open(request, timeout=TIMEOUT_S).close()
            return
        except HTTPError as error:
            error.close()
            if error.code == 303:  # See Other: the receiver has processed the POST.
                return
            if error.code not in (301, 302, 307, 308) or "Location" not in error.headers:
                raise
            request = _build_redirect(request, error)
    raise _DeliveryError("too many redirects")


def _build_redirect(request: urllib.request.Request, response: HTTPError) -> urllib.request.Request:
    """Repeat `request` at the new location. Credentials go only to the same origin or its HTTPS."""
    url = urljoin(request.full_url, response.headers["Location"])
    source, target = urlsplit(request.full_url), urlsplit(url)
    if target.scheme not in (source.scheme, "https"):
        raise _DeliveryError(f"HTTP {response.code} to an insecure URL")
    headers = dict(request.headers)
    if (target.hostname, target.port) != (source.hostname, source.port):
        headers.pop("Authorization", None)
    return _create_request(url, request.data, headers)


def _parse_retry_after(value: str) -> float | None:
    """Return the delay in seconds that `value`, a number or an HTTP date, asks for."""
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time())
    return None
