from drmon_agents.host.meters.proc_memory import UnmappedShared

MB = 2**20


def update(unmapped, host, faulted=0, written=0, private=0, spike=0, mapped=0):
    """In MiB. Returns what may be hidden."""
    sizes = {"faulted": faulted, "written": written, "private": private, "spike": spike}
    unmapped.update(host * MB, mapped=mapped * MB, **{k: size * MB for k, size in sizes.items()})
    return unmapped.hidden // MB


def test_workers_that_fill_a_table_in_turn_leave_their_parts():
    own = UnmappedShared(host=500 * MB)
    assert [update(own, 550 + 50 * n, faulted=50, mapped=50) for n in range(4)] == [0, 50, 100, 150]
    assert update(own, 700) == 200
    assert update(own, 500) == 0


def test_a_file_in_tmpfs_counts_but_a_pipe_does_not():
    own = UnmappedShared(host=500 * MB)
    assert update(own, 500, written=9000) == 0
    assert update(own, 650, written=150) == 150


def test_a_neighbours_shared_memory_is_not_put_down_to_faults_that_are_accounted_for():
    own = UnmappedShared(host=0)
    assert update(own, 900, faulted=100, private=100) == 0
    assert update(own, 1800, faulted=200, private=100, spike=300) == 0
