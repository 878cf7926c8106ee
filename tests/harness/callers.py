"""HTTP requests over a connection that belongs to a user of this machine."""

import contextlib
import http.client
import json

from tests.harness.users import socket_of


class Caller:
    def __init__(self, site, user, **headers):
        self._port, self._user = site.http_port, user
        self._headers = {name.replace("_", "-"): value for name, value in headers.items()}

    @contextlib.contextmanager
    def open(self, path, method="GET"):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as server:
            server.sock = socket_of(self._user)
            server.sock.settimeout(40)
            server.sock.connect(("127.0.0.1", self._port))
            server.request(method, path, headers=self._headers)
            with server.getresponse() as response:
                yield response

    def fetch(self, path, method="GET"):
        with self.open(path, method) as response:
            return response.status, response.read().decode()

    def get(self, path):
        status, body = self.fetch(f"/api/v1/{path}")
        assert status == 200, body
        return json.loads(body)

    def job_ids(self, path="jobs"):
        return sorted(item.get("job", item)["jobId"] for item in self.get(path)["items"])
