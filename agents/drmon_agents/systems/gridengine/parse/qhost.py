"""Parses `qhost -xml`, with or without `-q` and `-F`."""

import math
from typing import NamedTuple

from drmon_agents.systems.gridengine.parse import markup
from drmon_agents.systems.gridengine.parse.quantities import amount
from drmon_schemas.base import Value
from drmon_schemas.enums import CpuArchitecture, OperatingSystem
from drmon_schemas.resources import MachineInfo

#: The resources to name with `-F`. Releases differ in which of them they print by default.
RESOURCES = (
    *("slots", "load_short", "mem_total", "swap_total"),
    *("num_proc", "m_socket", "m_core", "m_thread"),
)

# The values that a host reports and that do not change by themselves.
_STEADY = frozenset(RESOURCES[2:]) | {"virtual_total"}
# Univa and Altair print the load per processor in place of the load.
_LOADS = ("load_avg", "np_load_avg")
_SYSTEMS = {
    **dict.fromkeys(("lx", "ulx", "xlx"), OperatingSystem.LINUX),
    **dict.fromkeys(("darwin", "osx"), OperatingSystem.MACOS),
    **dict.fromkeys(("fbsd", "nbsd"), OperatingSystem.BSD),
    "sol": OperatingSystem.SUNOS,
    "aix": OperatingSystem.AIX,
    "hp": OperatingSystem.HPUX,
    "irix": OperatingSystem.IRIX,
    "win": OperatingSystem.WINNT,
}
_PROCESSORS = {
    **dict.fromkeys(("amd64", "x64"), CpuArchitecture.X64),
    **dict.fromkeys(("x86", "i386"), CpuArchitecture.X86),
    **dict.fromkeys(("arm64", "aarch64"), CpuArchitecture.ARM64),
    **dict.fromkeys(("arm", "armel", "armhf", "arm7"), CpuArchitecture.ARM),
    "ia64": CpuArchitecture.IA64,
    "ppc": CpuArchitecture.PPC,
    "ppc64": CpuArchitecture.PPC64,
    "ppc64le": CpuArchitecture.PPC64LE,
    "sparc": CpuArchitecture.SPARC,
    "sparc64": CpuArchitecture.SPARC64,
}


class Instance(NamedTuple):
    """A queue instance, as `qhost -q` shows it."""

    queue: str
    slots: int
    #: The state letters without the alarms (a, A), which come and go with the load.
    state: str


class Host(NamedTuple):
    #: Without the fields that depend on slots. Here `available` only says that the host answers.
    machine: MachineInfo
    #: None if the output does not show them.
    instances: tuple[Instance, ...] | None
    slots_used: int
    #: The host's own `slots` value, if qhost shows it.
    slots: int | None
    #: qhost shows only the lower of the host's and the global host's free slots. If it shows the
    #: global host's, then the host's own value, if there is one, is at least this.
    slots_at_least: int | None
    #: The fixed values of the host, which quota formulas may use.
    constants: dict[str, float]
    #: The one-minute load.
    load: float | None


class Listing(NamedTuple):
    hosts: list[Host]
    #: The global host's `slots` value. It is right only if the listing has all hosts, and `-q`.
    global_slots: int | None


def parse_listing(text: str, *, has_queues: bool = True) -> Listing:
    hosts, global_free = [], None
    for element in markup.parse(text, "qhost", "qhost").iterfind("host"):
        if (name := element.get("name")) == "global":
            global_free = _number(element.findtext("resourcevalue[@name='slots']"))
        elif name:
            hosts.append(_host(name, element, has_queues))
    used = sum(host.slots_used for host in hosts)
    return Listing(hosts, None if global_free is None else max(0, int(global_free) + used))


def _host(name: str, element: markup.Element, has_queues: bool) -> Host:
    values: dict[str, str] = {}
    resources: dict[str, tuple[str, str]] = {}
    queues: dict[str, dict[str | None, str | None]] = {}
    for child in element:
        tag, key = child.tag, child.get("name", "")
        if tag == "hostvalue":
            values[key] = (child.text or "").strip()
        elif tag == "resourcevalue":
            resources[key] = (child.get("dominance", ""), (child.text or "").strip())
        elif tag == "queue":
            queues[key] = {value.get("name"): value.text for value in child}

    constants = {}
    for key, (dominance, text) in resources.items():
        if dominance.endswith("c"):
            # A consumable shows its free amount, which says nothing of the hardware.
            values.pop(key, None)
        elif dominance.endswith("f") or key in _STEADY:
            if (number := _number(text)) is not None:
                constants[key] = number
            # `-F` repeats the host's own reports with two more digits.
            if dominance.startswith("h"):
                values[key] = text

    states = {queue: own.get("state_string") or "" for queue, own in sorted(queues.items())}
    states = {q: state.strip().replace("a", "").replace("A", "") for q, state in states.items()}
    slots = {queue: _count(queues[queue].get("slots")) for queue in states}
    instances = tuple(Instance(queue, slots[queue] or 0, states[queue]) for queue in states)
    used = sum(_count(own.get("slots_used")) or 0 for own in queues.values())
    # qhost shows the free slots, which can be below 0 after the capacity has been lowered.
    dominance, text = resources.get("slots", ("", ""))
    free = _number(text)
    capacity = None if free is None else max(0, int(free) + used)
    dominance_of_load, text = resources.get("load_short", ("", ""))
    load = _number(text) if dominance_of_load.startswith("h") else None
    return Host(
        machine=_machine(name, values, states if has_queues else None),
        instances=instances if has_queues and None not in slots.values() else None,
        slots_used=used,
        slots=capacity if dominance.startswith("h") else None,
        slots_at_least=capacity if dominance.startswith("g") else None,
        constants=constants,
        load=load if load is not None and load >= 0 else None,
    )


def _machine(name: str, values: dict[str, str], states: dict[str, str] | None) -> MachineInfo:
    # A host that is down has `-` for its load, whether or not it has queues.
    loads = [_number(values[key]) for key in _LOADS if key in values]
    up = any(load is not None for load in loads) if loads else None
    sockets, cores_per_socket, threads_per_core = _topology(values)
    memory, swap = _count(values.get("mem_total")), _count(values.get("swap_total"))
    arch = values.get("arch_string", "").strip("-") or None
    system, _, processor = (arch or "").partition("-")
    specific: dict[str, Value] = {"arch": arch}
    if states is not None:
        specific["queueStates"] = {queue: state for queue, state in states.items() if state}
    return MachineInfo(
        name=name,
        available=False if any("u" in state for state in (states or {}).values()) else up,
        sockets=sockets,
        cores_per_socket=cores_per_socket,
        threads_per_core=threads_per_core,
        phys_memory=memory,
        virt_memory=None if memory is None or swap is None else memory + swap,
        machine_os=(
            _SYSTEMS.get(system.rstrip("0123456789"), OperatingSystem.OTHER_OS) if arch else None
        ),
        machine_arch=_PROCESSORS.get(processor, CpuArchitecture.OTHER_CPU) if arch else None,
        drms_specific=specific,
    )


def _topology(values: dict[str, str]) -> tuple[int | None, int | None, int]:
    """Sockets, cores per socket and threads per core.

    Grid Engine counts the cores and threads of the whole host, and gives 0 where it cannot.
    """
    sockets, cores, threads, processors = (
        _count(values.get(name)) for name in ("m_socket", "m_core", "m_thread", "num_proc")
    )
    if not sockets or not cores:
        return (1, processors, 1) if processors else (None, None, 1)
    return sockets, max(1, cores // sockets), max(1, (threads or processors or 0) // cores)


def _number(text: str | None) -> float | None:
    """None for the `-` that stands for an unknown value."""
    try:
        # Open Cluster Scheduler 9.1 can write an exponent.
        value: float | None = float(text or "")
    except ValueError:
        value = amount(text or "")
    return value if value is not None and math.isfinite(value) and abs(value) < 2**61 else None


def _count(text: str | None) -> int | None:
    value = _number(text)
    return None if value is None or value < 0 else round(value)
