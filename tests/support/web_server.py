"""A `fab web` process, and an HTTP client for it."""

import json
import re
from contextlib import contextmanager
from html import unescape
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit


class WebServer:
    """`fab web` in `sandbox`, or another `command` that prints such a URL first."""

    def __init__(self, sandbox, *args, command=("web",)):
        self.process = sandbox.spawn("fab", *command, *args)
        self.url = self.process.stdout.readline().strip()
        assert self.url.startswith("http"), self.process.communicate()
        self.base_url, self.token = self.url.split("/?token=")
        self.port = urlsplit(self.url).port
        self.headers = {"Cookie": f"fab-{self.port}={self.token}"}

    def send_request(self, path, body=None, **headers):
        """Return the response, with its `text`. A header whose value is None is omitted."""
        with self.open_response(path, body, **headers) as response:
            response.text = response.read().decode()
            return response

    @contextmanager
    def open_response(self, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {name: value for name, value in (self.headers | headers).items() if value}
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            yield connection.getresponse()
        finally:
            connection.close()

    def get_page(self, path):
        response = self.send_request(path)
        assert response.status == 200, response.text
        return response.text

    def find_form(self, path, action):
        """Return the fields of the first form on the page `path` with the button `action`."""
        forms = re.findall(r"<form.*?</form>", self.get_page(path), re.S)
        form = next(each for each in forms if f'name="action" value="{action}"' in each)
        fields = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', form)
        return {name: unescape(value) for name, value in fields} | {"action": action}

    def submit_form(self, fields, status=200):
        """Post `fields`, check the response's `status`, and return its message."""
        headers = {"Origin": self.base_url, "Accept": "application/json"}
        response = self.send_request("/actions", urlencode(fields, doseq=True), **headers)
        assert response.status == status, response.text
        return json.loads(response.text)["message"]


def wait_for_update(stream, text):
    """Read the event `stream` until an update has `text`."""
    while text.encode() not in (line := stream.readline()):
        assert line, "the stream has ended"
