"""Serves the page's files from memory, so that no request names a path on disk."""

from pathlib import Path

from aiohttp import web

_FOLDER = Path(__file__).parent / "static"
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


class PageFiles:
    def __init__(self) -> None:
        self._files = {
            f"/static/{path.relative_to(_FOLDER)}": (_TYPES[path.suffix], path.read_bytes())
            for path in _FOLDER.rglob("*")
            if path.suffix in _TYPES
        }
        self._files["/"] = self._files.pop("/static/index.html")
        self.paths = self._files.keys()

    def routes(self) -> list[web.RouteDef]:
        return [web.get(path, self._serve) for path in self.paths]

    async def _serve(self, request: web.Request) -> web.Response:
        kind, body = self._files[request.path]
        return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)
