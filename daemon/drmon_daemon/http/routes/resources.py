"""The routes for machines, queues and reservations."""

from aiohttp import web
from msgspec.structs import replace

from drmon_daemon.http.auth import ApiError
from drmon_daemon.http.routing import VISIBLE, BareQuery, ListQuery, Number, Routes, route
from drmon_daemon.report.reservations import used_times
from drmon_daemon.state.views.resources import machine_infos, queue_infos, reservation_info
from drmon_daemon.storage.reader import Reader
from drmon_schemas.api import Page
from drmon_schemas.codec import decode
from drmon_schemas.resources import MachineInfo, QueueInfo, ReservationInfo


class NamedQuery(ListQuery):
    cursor: str = ""


class ReservationsQuery(ListQuery):
    cursor: Number | None = None
    ended: bool = False


class Resources(Routes):
    @route("machines", "Machines, by name")
    async def machines(self, request: web.Request, query: NamedQuery) -> Page[MachineInfo]:
        request[VISIBLE].check_machines()
        names = sorted(name for name in self.cluster.hosts if name > query.cursor)
        shown = names[: query.limit]
        items = map(request[VISIBLE].machine, machine_infos(self.cluster, shown))
        return self.page(list(items), shown[-1] if names[query.limit :] else None)

    @route("machines/{name}", "One machine")
    async def machine(self, request: web.Request, query: BareQuery) -> MachineInfo:
        request[VISIBLE].check_machines()
        name = request.match_info["name"]
        if found := machine_infos(self.cluster, [name]):
            return request[VISIBLE].machine(found[0])
        raise ApiError(404, f"no machine is called {name!r}")

    @route("queues", "Queues, by name")
    async def queues(self, request: web.Request, query: NamedQuery) -> Page[QueueInfo]:
        seen = filter(None, map(request[VISIBLE].queue, queue_infos(self.cluster)))
        queues = [queue for queue in seen if queue.name > query.cursor]
        shown = queues[: query.limit]
        return self.page(shown, shown[-1].name if queues[query.limit :] else None)

    @route("reservations", "Reservations")
    async def reservations(
        self, request: web.Request, query: ReservationsQuery
    ) -> Page[ReservationInfo]:
        """The first page has every present reservation; `limit` pages through the ended ones."""
        rows = []
        if query.ended:
            await self.committer.commit()
            rows = await self.committer.history.read(
                lambda reader: _past_reservations(reader, query.cursor, query.limit + 1)
            )
        present = self.cluster.reservations.values() if query.cursor is None else ()
        items = [reservation_info(self.cluster, reservation) for reservation in present]
        items.sort(key=lambda info: (info.reserved_start_time or 0, info.reservation_id))
        items += (info for _, info in rows[: query.limit])
        shown = list(filter(None, map(request[VISIBLE].reservation, items)))
        return self.page(shown, rows[query.limit - 1][0] if rows[query.limit :] else None)


def _past_reservations(
    reader: Reader, before: int | None, limit: int
) -> list[tuple[int, ReservationInfo]]:
    """Use is summed at each request, since a job's record can arrive after the end."""
    rows = reader.past_reservations(before, limit)
    infos = [decode(body, ReservationInfo) for _, body in rows]
    found = zip(rows, infos, used_times(reader, infos), strict=True)
    return [(number, replace(info, used_slot_time=used)) for (number, _), info, used in found]
