"""What a node's slurm.conf and slurmd's command line say about the node."""

import os
import pwd
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from drmon_agents.files import text_of
from drmon_agents.host.node import ask_about_names

#: The last is where slurmd keeps what the controller sends it, on a cluster with no shared file.
_USUAL = ("etc/slurm", "etc/slurm-llnl", "usr/local/etc", "opt/slurm/etc", "run/slurm/conf")
_DEEPEST_INCLUDE = 8


def find_config(root: Path, named: str | None = None) -> Path | None:
    paths = [named, os.environ.get("SLURM_CONF") if root == Path("/") else None]
    paths += (f"{folder}/slurm.conf" for folder in _USUAL)
    files = (root / path.lstrip("/") for path in paths if path)
    return next(filter(os.path.isfile, files), None)


def general_settings(config: Path, root: Path) -> dict[str, str]:
    """By key in lower case. If several lines have a key, the last one wins."""
    return {key: value for line in _lines(config, root) for key, value in line.items()}


def slurmd_options(arguments: list[str]) -> dict[str, str]:
    """slurmd's short options, as getopt(3) reads them. An unknown one is taken to have no value."""
    options, words = {}, iter(arguments[1:])
    for word in words:
        found = re.fullmatch(r"-(?!-)([^dfFLnN]*)(.?)(.*)", word, re.S)
        if found and (letter := found[2]):
            options[letter] = found[3] or ("" if letter == "F" else next(words, ""))
    return options


def future_name(config: Path | None, root: Path, hostname: str) -> str | None:
    """The node that the controller has mapped this host to, for `slurmd -F`."""
    if root != Path("/") or not config or not (sinfo := shutil.which("sinfo")):
        return None
    env = {"SLURM_CONF": str(config)}
    rows = ask_about_names(
        "Slurm", sinfo, "--all", "--Node", "--noheader", "--format=%n %N", env=env
    )
    names = dict(re.findall(r"^(\S+) (\S+)$", rows, re.M))
    return names.get(hostname.partition(".")[0]) or names.get(hostname)


def slurmd_uid(config: Path, root: Path) -> int:
    name = next((line["slurmduser"] for line in _lines(config, root) if "slurmduser" in line), "")
    try:
        return int(name) if name.isdecimal() else pwd.getpwnam(name or "root").pw_uid
    except KeyError:
        return 0


def spool_folder(config: Path | None, root: Path, name: str, hostname: str) -> Path:
    lines = _lines(config, root) if config else ()
    found = (line["slurmdspooldir"] for line in lines if "slurmdspooldir" in line)
    path = next(found, "/var/spool/slurmd").replace("%n", name)
    return root / path.replace("%h", hostname.partition(".")[0]).lstrip("/")


def node_name(config: Path, root: Path, hostname: str) -> str | None:
    """The NodeName whose NodeHostname is this host, as slurmd chooses it."""
    nodes = [line for line in _lines(config, root) if line.get("nodename", "DEFAULT") != "DEFAULT"]
    for key in ("nodehostname", "nodeaddr"):
        for wanted in (hostname.partition(".")[0], hostname):
            if name := _match(nodes, key, wanted):
                return name
    return _match(nodes, "nodehostname", "localhost")


def _match(nodes: list[dict[str, str]], key: str, wanted: str) -> str | None:
    for line in nodes:
        names, hosts = _expand(line["nodename"]), _expand(line.get(key, line["nodename"]))
        for name, host in zip(names, hosts, strict=False):
            if wanted in (host, host.partition(".")[0]):
                return name
    return None


def _expand(hosts: str) -> Iterator[str]:
    """Expands a host list in its written order, which pairs names with hosts. NodeSet sorts it."""
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hosts):
        if not (found := re.fullmatch(r"([^\[]*)\[([^\]]*)\](.*)", pattern)):
            yield pattern
            continue
        for first, last in re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", found[2]):
            for number in range(int(first), int(last or first) + 1):
                head = f"{found[1]}{number:0{len(first)}}"
                yield from (head + tail for tail in (_expand(found[3]) if found[3] else [""]))


def _lines(config: Path, root: Path, depth: int = 0) -> Iterator[dict[str, str]]:
    """Each line's settings, with their keys in lower case."""
    for line in re.sub(r"#.*", "", text_of(config)).replace("\\\n", " ").splitlines():
        if include := re.fullmatch(r"\s*include\s+(\S+)\s*", line, re.I):
            folder = root if include[1].startswith("/") else config.parent
            if depth < _DEEPEST_INCLUDE and (pattern := include[1].lstrip("/")):
                for file in sorted(folder.glob(pattern.replace("%c", "*"))):
                    yield from _lines(file, root, depth + 1)
        elif pairs := re.findall(r'(\w+)\s*=\s*"?([^\s"]+)', line):
            yield {key.lower(): value for key, value in pairs}
