import pytest

from drmon_agents.systems.gridengine.decode.listing import parse_hosts
from tests.harness.gridengine.recordings import recorded


def one_host(extra="", **values):
    body = "".join(f"<hostvalue name='{name}'>{text}</hostvalue>" for name, text in values.items())
    return parse_hosts(f"<qhost><host name='n'>{body}{extra}</host><host name=''/></qhost>")["n"]


def resource(name, dominance, text):
    return f"<resourcevalue name='{name}' dominance='{dominance}'>{text}</resourcevalue>"


def queue(slots, used=0, state=""):
    values = {"slots": slots, "slots_used": used, "state_string": state}
    body = "".join(f"<queuevalue qname='q' name='{k}'>{v}</queuevalue>" for k, v in values.items())
    return f"<queue name='q'>{body}</queue>"


def test_recorded_hosts():
    hosts = parse_hosts(recorded("mixed/qhost-q-j-F.xml"))
    assert {name: host.slots for name, host in hosts.items()} == {
        "node1": 6,
        "node2": 10,
        "node3": 10,
    }
    host = hosts["node1"]
    assert (host.sockets, host.cores_per_socket, host.threads_per_core) == (1, 2, 1)
    assert (host.available, host.machine_os, host.machine_arch) == (True, "LINUX", "X64")
    assert host.phys_memory == round(23.538 * 2**30)


def test_a_host_that_never_reported_has_no_figures():
    host = parse_hosts(recorded("mixed/qhost-q-j-F.xml").replace("'global'", "'new'"))["new"]
    assert not host.available
    assert (host.sockets, host.phys_memory, host.machine_os, host.machine_arch) == (None,) * 4


@pytest.mark.parametrize(
    ("values", "topology", "available"),
    [
        pytest.param("num_proc=12 load_avg=0.02", (1, 12, 1), True, id="6.2u5"),
        pytest.param("num_proc=16 m_socket=2 m_core=8 load_avg=1", (2, 4, 2), True, id="6.2u5 -cb"),
        pytest.param(
            "num_proc=4 m_socket=0 m_core=0 m_thread=0 load_avg=0.00",
            (1, 4, 1),
            True,
            id="Son of Grid Engine with no topology",
        ),
        pytest.param(
            "num_proc=32 m_socket=2 m_core=16 m_thread=32 np_load_avg=0.01",
            (2, 8, 2),
            True,
            id="Univa",
        ),
        pytest.param("num_proc=- np_load_avg=-", (None, None, 1), False, id="Univa, down"),
        pytest.param(
            "num_proc=14 m_socket=- m_core=- m_thread=- load_avg=-",
            (1, 14, 1),
            False,
            id="Open Cluster Scheduler, down",
        ),
        pytest.param("num_proc=8", (1, 8, 1), None, id="no load at all"),
    ],
)
def test_the_columns_of_each_release(values, topology, available):
    host = one_host(**dict(pair.split("=") for pair in values.split()))
    assert (host.sockets, host.cores_per_socket, host.threads_per_core) == topology
    assert (host.available, host.slots, host.slots_limited_by) == (available, None, None)


@pytest.mark.parametrize(
    ("arch", "expected"),
    [
        ("lx24-x86", ("LINUX", "X86")),
        ("lx26-amd64", ("LINUX", "X64")),
        ("sol-sparc64", ("SUNOS", "SPARC64")),
        ("lx-arm64", ("LINUX", "ARM64")),
        ("lx-riscv64", ("LINUX", "OTHER_CPU")),
    ],
)
def test_architectures(arch, expected):
    host = one_host(arch_string=arch)
    assert (host.machine_os, host.machine_arch) == expected


@pytest.mark.parametrize(
    ("text", "size"),
    [("1.5T", 3 * 2**39), ("8589934592", 2**33), ("3.2e+10", 32 * 10**9), ("infinity", None)],
)
def test_memory(text, size):
    assert one_host(mem_total=text, swap_total="0.0").virt_memory == size


def test_resources_supply_the_topology_but_a_consumable_is_not_hardware():
    extra = resource("m_socket", "hl", "2.000000") + resource("m_core", "hl", "8.000000")
    host = one_host(extra + resource("mem_total", "hc", "3.000G"), num_proc=8, mem_total="3.0G")
    assert (host.sockets, host.cores_per_socket, host.phys_memory) == (2, 4, None)


@pytest.mark.parametrize(
    ("extra", "slots"),
    [
        (queue(8), 8),
        (queue(8, state="adu"), 0),
        (queue("?"), None),
        (resource("slots", "hc", "6.000000"), None),
        (resource("slots", "hc", "2.000000") + queue(8, used=4), 6),
        # The value was lowered to 2 under 8 running jobs.
        (resource("slots", "hc", "-6.000000") + queue(8, used=8), 2),
        (resource("slots", "gc", "90.000000") + queue(8), 8),
        (resource("slots", "gc", "1.000000") + queue(8, used=2), None),
    ],
)
def test_slots_are_given_where_the_output_can_tell(extra, slots):
    host = one_host(extra, load_avg="0.1")
    assert host.slots == slots
    assert slots is None or "quotas were not read" in host.drms_specific["slotsNotice"]
