"""The web page's files, and its login. These routes are served before the caller is known."""

from pathlib import Path

from aiohttp import web

from drmon_daemon.http.auth import ApiError, Auth, TokenStore, Viewer, authorization
from drmon_daemon.http.routing import JSON
from drmon_schemas.api import Ticket
from drmon_schemas.codec import encode

_FOLDER = Path(__file__).parents[1] / "static"
#: A browser runs a module only with the right type, and a system's own table can be wrong.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{name} 'none'" for name in ("base-uri", "form-action", "frame-ancestors")),
    # With these a browser refuses to parse any string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {"Content-Security-Policy": "; ".join(_POLICY), "Referrer-Policy": "no-referrer"}


def file_routes() -> list[web.RouteDef]:
    """The files are served from memory, so that no request names a path on disk."""
    files = {
        f"/static/{path.relative_to(_FOLDER)}": (_TYPES[path.suffix], path.read_bytes())
        for path in _FOLDER.rglob("*")
        if path.suffix in _TYPES
    }
    files["/"] = files.pop("/static/index.html")

    async def serve(request: web.Request) -> web.Response:
        kind, body = files[request.path]
        return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)

    return [web.get(path, serve) for path in files]


def login_routes(auth: Auth) -> list[web.RouteDef]:
    """`drmon web` gets a one-time code for its link, and the page trades the code for a session."""

    async def link(request: web.Request) -> web.Response:
        if auth.sessions.viewer(authorization(request)[1]):
            raise ApiError(403, "a session cannot renew itself; run `drmon web`")
        viewer = await auth.viewer(request)
        if viewer.name is None and not viewer.admin:
            raise ApiError(401, "nothing names the caller")
        return _issue(auth.links, viewer)

    async def log_in(request: web.Request) -> web.Response:
        if viewer := auth.links.redeem(authorization(request)[1]):
            return _issue(auth.sessions, viewer)
        raise ApiError(401, "that link has expired or has been used; run `drmon web` again")

    async def log_out(request: web.Request) -> web.Response:
        auth.sessions.redeem(authorization(request)[1])
        return web.Response(status=204)

    session = "/login/session"
    return [web.post("/login/link", link), web.post(session, log_in), web.delete(session, log_out)]


def _issue(tokens: TokenStore, viewer: Viewer) -> web.Response:
    ticket = Ticket(secret=tokens.issue(viewer), life=tokens.life, user=viewer.name)
    return web.Response(body=encode(ticket), content_type=JSON)
