"""Jobs with nothing wrong. Each function gives a script and a request, drawn at random.

Seconds here stand for `SPEED` times as many. Most jobs run for 40 to 65, which is long enough for
every rule. Jobs of one kind share a name, so they are also compared with their earlier runs.
"""

from tests.harness.findings.schedulers import MPIRUN

#: What a small program and its shell map besides its data, in MiB.
OVERHEAD = 8


def _compute(rng, seconds):
    return f"work {seconds:.1f} {rng.choice([0.04, 0.05, 0.1])}"


def _phases(rng, seconds, longest_wait=20):
    """Compute, I/O and waits in any order. No wait follows a wait."""
    phases, waited = [], False
    while seconds > 0:
        kind = rng.choice(["compute", "burst", "read", "write", *([] if waited else ["sleep"] * 2)])
        waited = kind == "sleep"
        longest = {"sleep": longest_wait, "burst": 2}.get(kind, 12)
        length = min(seconds + 1, rng.uniform(1, longest))
        named = {"compute": _compute(rng, length), "burst": f"work {length:.1f} 1"}
        phases.append(named.get(kind, f"{kind} {length:.1f}"))
        seconds -= length
    return " ".join(phases)


def _length(rng):
    return rng.uniform(42, 62)


def _load(rng, mib, seconds):
    return f"grow {mib / seconds:.2f} {_compute(rng, seconds)} grow 0"


def mixed(rng, batch):
    return f"./actor hold {rng.randint(5, 40)} {_phases(rng, _length(rng))}", {"mib": 200}


def quick_load(rng, batch):
    load = _load(rng, rng.uniform(0.7, 0.88) * 96 - OVERHEAD, rng.uniform(1, 5))
    return f"./actor {load} {_phases(rng, _length(rng))}", {"mib": 96}


def slow_load(rng, batch):
    seconds = rng.uniform(10, 25)
    load = _load(rng, rng.uniform(0.5, 0.7) * 96 - OVERHEAD, seconds)
    return f"./actor {load} {_phases(rng, _length(rng) - seconds)}", {"mib": 96}


def staircase(rng, batch):
    count = rng.randint(3, 6)
    stair = (0.7 * 96 - OVERHEAD) / count
    stairs = (f"hold {stair:.1f} {_compute(rng, _length(rng) / count)}" for _ in range(count))
    return f"./actor {' '.join(stairs)}", {"mib": 96}


def sawtooth(rng, batch):
    period, top = rng.choice([(rng.uniform(2, 5), 0.88), (rng.uniform(5, 15), 0.7)])
    tooth = f"{_load(rng, top * 48 - OVERHEAD, period)} free "
    return f"./actor {tooth * round(_length(rng) / period)}", {"mib": 48}


def creeping_plateau(rng, batch):
    """At this rate it would reach its limit after three times the horizon."""
    creep = f"grow {0.15 * 128 / 1080:.3f} {_compute(rng, _length(rng))}"
    return f"./actor hold {0.85 * 128 - OVERHEAD} {creep}", {"mib": 128}


def page_cache(rng, batch):
    """What it writes fills its limit with page cache."""
    return f"./actor hold 6 write {_length(rng) - 8:.1f} read 8", {"mib": 32}


def pipeline(rng, batch):
    return f"./actor send {_length(rng):.1f} | gzip -1 | gunzip | ./actor take", {"mib": 200}


def several_steps(rng, batch):
    count, launch = rng.randint(2, 5), "srun " if batch.system == "slurm" else ""
    steps = (
        f"{launch}./actor hold {rng.randint(5, 50)} {_phases(rng, _length(rng) / count, 8)}"
        for _ in range(count)
    )
    return "\n".join(steps), {}


def many_commands(rng, batch):
    """Each of its processes is too short to be sampled."""
    loop = f"while ((SECONDS < {_length(rng):.0f})); do ./actor work 0.5 0.1; sleep 0.3; done"
    return loop, {}


def array(rng, batch):
    cases = (f"{task}) ./actor {_phases(rng, _length(rng))} ;;" for task in (1, 2, 3))
    return "\n".join([f"case ${batch.task_variable} in", *cases, "esac"]), {"tasks": 3}


def short(rng, batch):
    """Whatever it asks for, its waste is too small to matter."""
    request = {"cpus": rng.choice([1, 4]), "mib": rng.choice([100, 500]), "minutes": 60}
    return f"./actor {_compute(rng, rng.uniform(0.1, 2))}", request


def modest_margins(rng, batch):
    """It asks for several times what it needs, but that is little."""
    request = {"mib": rng.randint(400, 1000), "minutes": rng.randint(5, 12)}
    return f"./actor hold 30 {_phases(rng, _length(rng))}", request


def _parallel(rng, batch, count, phases, mpi=None):
    mpi = rng.random() < 0.5 if mpi is None else mpi
    # qrsh takes seconds to start each rank, which here would stand for minutes of idle CPUs.
    slurm = batch.system == "slurm"
    launch = f"{MPIRUN} ./mpi-actor" if mpi else "srun ./actor" if slurm else f"{MPIRUN} ./actor"
    hosts = ["node1", "node2"] if count % 2 else ["node1", None]
    request = {"ranks": count, "host": rng.choice(hosts), "mib": 100 if slurm else 300}
    return f"{launch} {phases}", request


def busy_thread(rng, batch):
    return f"./actor hold 20 work {_length(rng):.1f} 1", {}


def threaded(rng, batch):
    """It reads its input, and sums up at the end, in one thread."""
    cpus = rng.randint(2, 4)
    serial = f"read {rng.uniform(1, 3):.1f} work 2 1"
    return f"./actor {serial} threads {cpus} {_length(rng) - 8:.1f} work 2 1 write 2", {
        "cpus": cpus
    }


def balanced(rng, batch):
    steps = f"steps {_length(rng) // 2} 2 {rng.uniform(0.8, 1):.2f}"
    return _parallel(rng, batch, rng.randint(2, 4), f"hold 10 {steps}")


def checkpoints(rng, batch):
    """Rank 0 writes them, while the others sleep or, under MPI, spin."""
    count, mpi = rng.randint(2, 4), rng.random() < 0.5
    pause = rng.uniform(2, 4) if count < 4 else rng.uniform(7, 10)
    work, rounds = f"work {3 * pause:.1f} 1 meet", max(1, round(45 / (4 * pause)))
    wait = "" if mpi else f"sleep {pause:.1f}"
    first, rest = (f"{work} {part} meet " * rounds for part in (f"write {pause:.1f}", wait))
    return _parallel(rng, batch, count, f"@0 {first} work 5 1 @ {rest} work 5 1", mpi)


def serial_phases(rng, batch):
    """Rank 0 prepares the work and gathers its results, while the others sleep."""
    count = rng.randint(2, 5)
    start, middle = rng.uniform(2, 4), rng.uniform(2, 4) if count < 4 else rng.uniform(7, 10)
    alone = f"work {start:.1f} 1 work 20 1 work {middle:.1f} 1 work 15 1"
    others = f"sleep {start:.1f} work 20 1 sleep {middle:.1f} work 15 1"
    return _parallel(rng, batch, count, f"@0 {alone} @ {others}", mpi=False)


def coordinator(rng, batch):
    """Rank 0 wakes only to hand out work, or not at all."""
    seconds, wakes = _length(rng), rng.choice([1, 3, 12])
    idle = f"work 0.01 1 sleep {seconds / wakes:.1f} " * wakes
    return _parallel(rng, batch, rng.randint(3, 5), f"@0 {idle} @ work {seconds:.1f} 1", mpi=False)


def early_finish(rng, batch):
    count, seconds = rng.randint(3, 4), _length(rng)
    early = f"@{rng.randrange(count)} work {seconds * rng.uniform(0.3, 0.7):.1f} 1"
    return _parallel(rng, batch, count, f"{early} @ work {seconds:.1f} 1", mpi=False)


LIGHT = (mixed, quick_load, slow_load, sawtooth, page_cache, many_commands, several_steps)
LIGHT += (staircase, creeping_plateau, pipeline, array, modest_margins, short)
HEAVY = (checkpoints, coordinator, serial_phases, early_finish, balanced, threaded, busy_thread)


def run(stage, kind, rng, hosts):
    body, request = kind(rng, stage.batch)
    job = stage.submit(kind.__name__, body, **{"host": rng.choice(hosts), **request})
    job.wait()
    return job
