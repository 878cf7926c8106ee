"""Jobs that are slow or wasteful. Each function stages one, and checks its first finding."""

import os
import subprocess
import time

from tests.harness.findings.disks import cgroups_of, slow_disk
from tests.harness.findings.ends import need_cgroups
from tests.harness.findings.stage import FREE_GPU


def _first_throughout(job, kind, *words):
    """The finding comes first while the job runs, and also once it has ended."""
    began = job.stage.wait_for(job.log, f"job {job.id} to start")[0]["time"]
    job.stage.wait_for(lambda: time.time() > began + 8, "a run that is long enough to judge")
    finding = job.first(kind, *words)
    job.release()
    job.wait()
    job.first(kind)
    return finding


def _data(stage, name, mib):
    """A file that is on the disk, and not in the page cache."""
    path = stage.home / name
    dd = ["dd", "if=/dev/zero", f"of={path}", "bs=1M", f"count={mib}", "oflag=direct"]
    subprocess.run(dd, check=True, capture_output=True)
    path.chmod(0o644)
    return path


def _on_a_slow_disk(stage, name, phase, size, kind, **request):
    path = _data(stage, name, size)
    with slow_disk(path, reads=20) as disk:
        job = stage.submit(name, f"./actor block $FIFO {phase} {path}", **request)
        (disk / "cgroup.procs").write_text(str(job.process(job.reached("block")).pid))
        job.unblock()
        _first_throughout(job, kind)


def io_wait(stage):
    _on_a_slow_disk(stage, "scan", "direct", 1, "IO_WAIT")


def paging(stage):
    """Its mapped file is larger than its limit on memory."""
    need_cgroups(stage)
    _on_a_slow_disk(stage, "lookup", "page", 64, "SWAPPING", mib=16)


def throttled(stage):
    """Slurm sets no quota itself, so this does what a site's prolog would."""
    need_cgroups(stage)
    job = stage.submit("capped", "./actor block $FIFO work inf 1")
    pid = job.process(job.reached("block")).pid
    folders = cgroups_of(pid)
    task = folders["cpu"]
    if task != folders["cpuacct"]:
        # The same folders from the node's down, as where one hierarchy has both controllers.
        task = task.joinpath(*folders["cpuacct"].parts[-6:])
        task.mkdir(parents=True)
        (task / "cgroup.procs").write_text(str(pid))
    (task.parents[1] / "cpu.cfs_quota_us").write_text("2000")
    job.unblock()
    _first_throughout(job, "THROTTLED")
    if task != folders["cpuacct"]:
        for folder in (task, *task.parents[:2]):
            folder.rmdir()


def noisy_neighbour(stage):
    """Bob's job asks for one CPU and runs 8 threads, on the CPU that Alice's job is on."""
    pin = f"pin {min(os.sched_getaffinity(0))}"
    hog = stage.submit("hog", f"./actor {pin} threads 8 inf", host="node2", user="bob")
    hog.reached("threads")
    job = stage.submit("render", f"./actor {pin} work inf 1", host="node2")
    finding = job.first("NOISY_NEIGHBOUR", f"job {hog.id} of bob", "node2")
    assert (finding["jobIds"], finding["machines"]) == ([job.id, hog.id], ["node2"])
    hog.first("TOO_MANY_THREADS", "8 busy threads")
    for each in (job, hog):
        each.release()
    hog.wait()
    hog.first("TOO_MANY_THREADS")


def one_host(stage):
    """The script forgets its launcher."""
    job = stage.submit("forecast", "./actor work inf 0.25", ranks=4, host=None)
    _first_throughout(job, "ONE_HOST", job.reached("work")["host"])


def one_thread(stage):
    job = stage.submit("serial", "./actor work inf 0.7", cpus=8)
    _first_throughout(job, "ONE_THREAD", "8 ")


def idle_cpus(stage):
    job = stage.submit("sparse", "./actor work inf 0.03", cpus=8)
    _first_throughout(job, "IDLE_CPUS", "8 ")


def idle_gpus(stage):
    job = stage.submit("train", "./actor work inf 0.05", options="--gres=gpu:2")
    stage.gpus.set((0, 90, 300_000, job.reached("work")["pid"], 2**30), FREE_GPU)
    _first_throughout(job, "IDLE_GPUS")


def slower_than_usual(stage):
    for job in [stage.submit("nightly", "./actor work 18 0.04") for _ in range(5)]:
        job.wait()
    job = stage.submit("nightly", "./actor work inf 0.04")
    _first_throughout(job, "SLOWER_THAN_USUAL", "5 earlier runs")


def unused_memory(stage):
    request = {"mib": 4096} if stage.batch.system == "slurm" else {"options": "-l h_rss=4G"}
    job = stage.submit("roomy", "./actor hold 20 work 10 0.05", **request)
    job.wait()
    job.first("UNUSED_MEMORY", "4.0GiB")


def unused_time(stage):
    job = stage.submit("patient", "./actor work 10 0.05", minutes=120)
    job.wait()
    job.first("UNUSED_TIME", "2h")
