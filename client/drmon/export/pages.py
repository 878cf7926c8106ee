"""Reads the daemon's ended jobs, page by page."""

from collections.abc import Iterator

from drmon.api.connection import Api, Parameter
from drmon_bus.errors import FatalError
from drmon_schemas.history import HistoryPage


def history_pages(api: Api, store_id: str | None, **query: Parameter) -> Iterator[HistoryPage]:
    """All pages are of one store: the one with `store_id`, if that is given."""
    cursor = None
    while True:
        page = api.get("history", HistoryPage, wait=0, cursor=cursor, **query)
        if page.store_id != (store_id := store_id or page.store_id):
            raise FatalError("the daemon's store was replaced meanwhile; run this again")
        yield page
        if (cursor := page.next) is None:
            return
