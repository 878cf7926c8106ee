"""A stand-in for a site's login proxy: forwards a logged-in user's requests from a path prefix."""

import contextlib
import http.client
import http.server
import threading

PREFIX = "/tools/drmon"


@contextlib.contextmanager
def login_proxy(site, token, user):
    """Gives the page's URL."""

    class Forward(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{PREFIX}/"):
                self.send_error(404)
                return
            headers = {"Authorization": f"Bearer {token}", "X-Remote-User": user}
            daemon = http.client.HTTPConnection("127.0.0.1", site.http_port, timeout=20)
            with contextlib.closing(daemon), contextlib.suppress(OSError):
                daemon.request("GET", self.path.removeprefix(PREFIX), headers=headers)
                response = daemon.getresponse()
                self.send_response_only(response.status)
                for header in response.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.read())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{PREFIX}/"
        finally:
            server.shutdown()
