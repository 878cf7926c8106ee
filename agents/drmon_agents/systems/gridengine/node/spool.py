"""Finds this host's execd spool. `qconf -sconf` would know, but answers only on admin hosts."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from drmon_agents.files import text_of
from drmon_agents.systems.gridengine.cell import Cell

_DEBIAN_SPOOL = "/var/spool/gridengine/execd"


class SpoolFinder:
    def __init__(self, cell: Cell | None, root: Path, chosen: str) -> None:
        self._cell, self._root, self._chosen = cell, root, chosen

    def find(self, hosts: list[str]) -> tuple[Path | None, bool]:
        """The folder that holds `active_jobs`, and whether it is certainly the right one.

        A spool that no live execd claims may be an old one, but its jobs may also have outlived
        their execd. So it is used until a better one is found.
        """
        forms = (form for host in hosts for form in (host.partition(".")[0], host))
        names = list(dict.fromkeys(name for form in forms for name in (form, form.lower())))
        if self._chosen:
            base = self._below_root(os.path.abspath(self._chosen))
            spools = _spools([base, *(base / name for name in names)])
            return next(iter(spools), None), bool(spools)
        spools = _spools([base / name for base in self._bases(names) for name in names])
        for spool in spools:
            if self.has_live_execd(spool):
                return spool, True
        if spool_in_use := next(self._working_directories(), None):
            return spool_in_use, True
        return next(iter(spools), None), False

    def has_live_execd(self, spool: Path) -> bool:
        return self._is_named(text_of(spool / "execd.pid"), "sge_execd")

    def has_live_shepherd(self, spool: Path) -> bool:
        files = [*spool.glob("active_jobs/*/pid"), *spool.glob("active_jobs/*/*/pid")]
        return any(self._is_named(text_of(file), "sge_shepherd") for file in files)

    def _bases(self, names: list[str]) -> Iterator[Path]:
        if cell := self._cell:
            # These configurations are files only with classic spooling.
            local = [cell.common / "local_conf" / name for name in names]
            for file in [*local, cell.common / "configuration"]:
                if base := self._setting(file, "execd_spool_dir"):
                    yield base
            yield cell.root / cell.name / "spool"
            if qmaster := self._setting(cell.common / "bootstrap", "qmaster_spool_dir"):
                yield from (qmaster.parent / "execd", qmaster.parent)
        yield self._below_root(_DEBIAN_SPOOL)

    def _working_directories(self) -> Iterator[Path]:
        """An execd works in its spool. Reading the link takes CAP_SYS_PTRACE."""
        for process in (self._root / "proc").glob("[0-9]*"):
            if self._is_named(process.name, "sge_execd"):
                try:
                    spool = self._below_root(os.readlink(process / "cwd"))
                except OSError:
                    continue
                # An execd in a container knows itself by another pid, and is another host.
                if self._is_the_cells(spool) and text_of(spool / "execd.pid") == process.name:
                    yield from _spools([spool])

    def _is_the_cells(self, spool: Path) -> bool:
        """Anybody can call a process sge_execd, and work in a folder of their own making."""
        # From the top down, so that no part can be swapped after it has been checked.
        above = [path for path in reversed(spool.parents) if self._root in path.parents]
        parts = [*above, spool, spool / "execd.pid", spool / "active_jobs"]
        try:
            admin = (self._cell.common / "act_qmaster").stat().st_uid if self._cell else 0
            return all(part.lstat().st_uid in (0, admin) for part in parts)
        except OSError:
            return False

    def _is_named(self, pid: str, name: str) -> bool:
        stat = text_of(self._root / "proc" / pid / "stat") if pid.isdecimal() else ""
        return f"({name}" in stat and ") Z " not in stat

    def _setting(self, file: Path, key: str) -> Path | None:
        found = re.search(rf"^{key}[ \t]+(/\S*)", text_of(file), re.M)
        return self._below_root(found[1]) if found else None

    def _below_root(self, path: str) -> Path:
        return self._root / path.lstrip("/")


def _spools(folders: list[Path]) -> list[Path]:
    return [folder for folder in folders if os.path.isdir(folder / "active_jobs")]
