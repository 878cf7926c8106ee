"""Logs a browser in: `drmon web` gets a code for its link, and the page trades it for a session."""

from aiohttp import web

from drmon_daemon.http.auth import ApiError, Auth, authorization
from drmon_schemas.api import Ticket
from drmon_schemas.codec import encode

LINK, SESSION = "/login/link", "/login/session"


class Logins:
    def __init__(self, auth: Auth) -> None:
        self._auth = auth

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(LINK, self.link),
            web.post(SESSION, self.open),
            web.delete(SESSION, self.end),
        ]

    async def link(self, request: web.Request) -> web.Response:
        auth = self._auth
        if auth.sessions.holder(authorization(request)[1]):
            raise ApiError(403, "a session cannot renew itself; run `drmon web`")
        viewer = await auth.viewer(request)
        if viewer.anonymous:
            raise ApiError(401, "nothing names the caller")
        return _reply(
            Ticket(secret=auth.links.issue(viewer), life=auth.links.life, user=viewer.name)
        )

    async def open(self, request: web.Request) -> web.Response:
        viewer, sessions = self._auth.links.redeem(authorization(request)[1]), self._auth.sessions
        if viewer is None:
            raise ApiError(401, "that link has expired or has been used; run `drmon web` again")
        return _reply(Ticket(secret=sessions.issue(viewer), life=sessions.life, user=viewer.name))

    async def end(self, request: web.Request) -> web.Response:
        self._auth.sessions.redeem(authorization(request)[1])
        return web.Response(status=204)


def _reply(ticket: Ticket) -> web.Response:
    return web.Response(body=encode(ticket), content_type="application/json")
