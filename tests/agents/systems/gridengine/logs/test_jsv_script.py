"""The server JSV, with the test in the qmaster's place."""

import json
import os
import resource
import select
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.harness.waiting import need, wait_for

SCRIPT = Path(__file__).parents[5] / "deploy" / "gridengine" / "drmon-jsv"
ACCEPT = "RESULT STATE ACCEPT"
LARGEST_FILE = 8 * 2**20


def job(number=7, arguments=(), **parameters):
    """The lines of a job, if `parameters` are given in the qmaster's order."""
    head = {"VERSION": "1.0", "USER": "alice", "JOB_ID": number, "CMDNAME": "sim"}
    pairs = head | {f"CMDARG{n}": text for n, text in enumerate(arguments)} | parameters
    return [os.fsencode(f"PARAM {name} {value}\n") for name, value in pairs.items()]


class Qmaster:
    """Like the real one, it reads nothing while it writes a job."""

    def __init__(self, folder, env, **options):
        self.script, self.file = folder / SCRIPT.name, folder / "default/common/drmon-originals"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = {"PATH": os.environ["PATH"], "SGE_ROOT": str(folder), "TZ": "UTC", **env}
        self.process = subprocess.Popen([self.script], bufsize=0, env=env, **pipes, **options)

    def until(self, *words):
        said = []
        while not said or not said[-1].startswith(words):
            assert select.select([self.process.stdout], [], [], 20)[0], f"no answer after {said}"
            said.append(self.process.stdout.readline().decode().removesuffix("\n"))
            assert said[-1], "the JSV has ended"
        return said

    def submit(self, lines, pause=0):
        """What the JSV says after STARTED, less its requests for the environment."""
        self.process.stdin.write(b"START\n")
        self.greeting = self.until("STARTED", "RESULT", "ERROR")
        if self.greeting[-1] != "STARTED":
            return self.greeting
        for line in [*lines, b"BEGIN\n"]:
            self.process.stdin.write(line)
            time.sleep(pause)
        return [line for line in self.until("RESULT", "ERROR") if line != "SEND ENV"]

    def records(self):
        return [json.loads(line) for line in self.file.read_text().splitlines()]

    def chain(self, on_begin, on_start="echo STARTED"):
        site = Path(f"{self.script}.site")
        site.unlink(missing_ok=True)
        site.write_text(
            f"#!/bin/sh\necho $$ >>$0.pids\nwhile read -r command rest; do case $command in\n"
            f"START) {on_start};; BEGIN) {on_begin};; QUIT) exit;;\n"
            f'*) printf "%s\\n" "$command $rest" >>$0.seen;; esac; done\n'
        )
        site.chmod(0o755)
        return site


@pytest.fixture
def start(tmp_path):
    need("perl", "perl-base")
    shutil.copy(SCRIPT, tmp_path)
    (tmp_path / "default/common").mkdir(parents=True)
    started = []

    def start(env=None, **options):
        started.append(Qmaster(tmp_path, env or {}, **options))
        return started[-1]

    yield start
    for qmaster in started:
        # Nothing more on stdout, which the next job would get; nor on stderr, which rejects it.
        assert qmaster.process.communicate(timeout=20) == (b"", b"")


@pytest.fixture
def qmaster(start):
    return start()


def test_it_records_the_request_but_no_argument_variable_or_context(start):
    qmaster, before = start(umask=0o077), int(time.time())
    lines = job(arguments=["secret"], ac="k=secret", A="sge", l_hard="h_rt=600", N="x")
    assert qmaster.submit([*lines, b"ENV ADD TOKEN secret\n"]) == [ACCEPT]
    [record] = qmaster.records()
    assert before <= record.pop("from") <= record.pop("to") <= time.time()
    request = {"CMDNAME": "sim", "A": "sge", "l_hard": "h_rt=600", "N": "x"}
    assert record == {"job": 7, "owner": "alice", "replaced": {}, "request": request}
    assert qmaster.file.stat().st_mode & 0o777 == 0o644


def test_every_byte_of_a_value_is_kept(start):
    qmaster = start({"LC_ALL": "xx_XX.UTF-8", "PERL_UNICODE": "SDA"})
    text = b" $(id) " + bytes(b for b in range(1, 256) if b != 10) + b" "
    assert qmaster.submit(job(cwd=os.fsdecode(text))) == [ACCEPT]
    assert qmaster.records()[0]["request"]["cwd"].encode("latin-1") == text


@pytest.mark.parametrize("text", ["a\nb", "a\n", "a\nBEGIN", "x" * 5000], ids=lambda t: repr(t[:9]))
def test_a_value_that_is_not_one_short_line_is_unknown(qmaster, text):
    assert qmaster.submit(job(cwd=text, N="x")) == [ACCEPT]
    assert qmaster.records()[0]["request"] == {"CMDNAME": "sim", "cwd": None, "N": "x"}


@pytest.mark.parametrize("chained", [False, True])
def test_commands_in_an_argument_draw_no_answer_even_from_a_slow_qmaster(qmaster, chained):
    if chained:
        qmaster.chain(f"echo {ACCEPT}")
    arguments = ["sql\nBEGIN", "\nSTART", "\nBEGIN", "\nQUIT", "secret\n" * 100_000]
    assert qmaster.submit(job(7, arguments, N="first"), pause=0.02) == [ACCEPT]
    assert qmaster.submit(job(8, N="second")) == [ACCEPT]
    assert [record["request"]["N"] for record in qmaster.records()] == ["first", "second"]
    assert "secret" not in qmaster.file.read_text()


@pytest.mark.parametrize("line", ["PARAM JOB_ID 3", "PARAM USER bob", "PARAM l_hard h_rt=1"])
def test_a_parameter_in_an_argument_voids_only_its_own_job(qmaster, line):
    assert qmaster.submit(job(7, [f"x\n{line}"], A="sge")) == [ACCEPT]
    assert [(r["job"], r["owner"], r["request"]) for r in qmaster.records()] == [(7, "alice", None)]


@pytest.mark.parametrize(
    ("sent", "seconds"),
    [
        ("203000011200.30", "1893495630"),
        ("203006011200.00", "1909130400"),
        # The hour that comes twice on 27 October.
        ("203009270230.00", None),
    ],
)
def test_dates_are_in_the_qmasters_zone_with_months_from_zero(start, sent, seconds):
    qmaster = start({"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"})
    qmaster.submit(job(a=sent))
    assert qmaster.records()[0]["request"]["a"] == seconds


def test_a_missing_directory_is_logged_once_and_rejects_nothing(qmaster):
    qmaster.file.parent.rmdir()
    warning, verdict = qmaster.submit(job(7))
    assert warning.startswith("LOG WARNING") and "No such file" in warning and verdict == ACCEPT
    assert qmaster.submit(job(8)) == [ACCEPT]
    qmaster.file.parent.mkdir()
    assert qmaster.submit(job(9)) == [ACCEPT]
    assert [record["job"] for record in qmaster.records()] == [9]


def test_a_write_that_is_cut_short_costs_one_record(qmaster):
    qmaster.submit(job(6))
    room = qmaster.file.stat().st_size + 20
    resource.prlimit(qmaster.process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    for number in (7, 8):
        warning, verdict = qmaster.submit(job(number))
        assert "cannot write" in warning and verdict == ACCEPT
    resource.prlimit(qmaster.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    qmaster.submit(job(9))
    first, torn, last = qmaster.file.read_text().splitlines()
    assert (json.loads(first)["job"], len(torn), json.loads(last)["job"]) == (6, 20, 9)


def test_copies_that_rotate_the_file_together_lose_nothing(start):
    qmasters = [start() for _ in range(4)]
    file, older = qmasters[0].file, Path(f"{qmasters[0].file}.1")
    older.write_text("the oldest\n")
    file.write_bytes(b"\n" * (LARGEST_FILE - 5000))

    def submit(index):
        return [qmasters[index].submit(job(number)) for number in range(index, 200, 4)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(submit, range(4))) == [[[ACCEPT]] * 50] * 4
    lines = (older.read_text() + file.read_text()).split()
    assert sorted(json.loads(line)["job"] for line in lines) == list(range(200))
    assert older.stat().st_size < LARGEST_FILE + 1000
    assert sorted(file.parent.iterdir()) == [file, older]


def test_without_perl_jobs_are_accepted_or_go_to_the_sites_jsv(start, tmp_path):
    qmaster = start({"PATH": str(tmp_path)})
    assert [qmaster.submit(job(number)) for number in (7, 8)] == [[ACCEPT]] * 2
    qmaster.chain("echo RESULT STATE REJECT no")
    assert start({"PATH": str(tmp_path)}).submit(job()) == ["RESULT STATE REJECT no"]
    assert not qmaster.file.exists()


def test_a_sites_changes_are_passed_on_and_recorded(qmaster):
    said = [
        *("PARAM l_hard h_rt=60", "PARAM P", "PARAM a 203001011200.00", "PARAM cwd /a  b"),
        *("PARAM CMDARG0 secret", "ENV ADD A secret", "LOG INFO hello", "RESULT STATE CORRECT ok"),
    ]
    site = qmaster.chain("; ".join(f"echo '{s}'" for s in said), "echo SEND ENV; echo STARTED")
    lines = [*job(l_hard="h_rt=600", P="p"), b"ENV ADD B c\n"]
    assert qmaster.submit(lines) == said
    assert qmaster.greeting == ["SEND ENV", "STARTED"]
    assert Path(f"{site}.seen").read_bytes() == b"".join(lines)
    [record] = qmaster.records()
    assert record["replaced"] == {"l_hard": "h_rt=600", "P": "p", "a": None, "cwd": None}
    noon = "1893499200"
    assert record["request"] == {"CMDNAME": "sim", "l_hard": "h_rt=60", "a": noon, "cwd": "/a b"}


@pytest.mark.parametrize(
    "verdict", ["RESULT STATE REJECT no", "RESULT STATE REJECT_WAIT", "ERROR x"]
)
def test_a_job_that_the_site_refuses_is_not_recorded(qmaster, verdict):
    qmaster.chain(f"echo {verdict}")
    assert qmaster.submit(job()) == [verdict]
    assert not qmaster.file.exists()


def test_the_sites_jsv_runs_until_its_file_changes(qmaster):
    site = qmaster.chain(f"echo {ACCEPT} one")
    assert [qmaster.submit(job(n)) for n in (1, 2)] == [[f"{ACCEPT} one"]] * 2
    qmaster.chain(f"echo {ACCEPT} another")
    assert qmaster.submit(job(3)) == [f"{ACCEPT} another"]
    site.unlink()
    assert qmaster.submit(job(4)) == [ACCEPT]
    pids = Path(f"{site}.pids").read_text().split()
    assert [Path(f"/proc/{pid}").exists() for pid in pids] == [False, False]


def test_a_sites_jsv_that_dies_accepts_nothing_and_is_started_again(qmaster):
    qmaster.chain(f"test -e $0.died || {{ : >$0.died; exit; }}; echo {ACCEPT}")
    assert qmaster.submit(job(7))[0].startswith("RESULT STATE REJECT the site's JSV")
    assert qmaster.submit(job(8)) == [ACCEPT]
    assert [record["job"] for record in qmaster.records()] == [8]


def test_a_dangling_link_to_the_sites_jsv_accepts_nothing(start):
    qmaster = start()
    Path(f"{qmaster.script}.site").symlink_to("gone")
    assert qmaster.submit(job())[0].startswith("RESULT STATE REJECT")
    assert b"not found" in qmaster.process.stderr.readline()


def test_a_sites_jsv_that_hangs_ends_when_the_qmaster_gives_up(qmaster):
    site = qmaster.chain("", on_start="exec sleep 60")
    qmaster.process.stdin.write(b"START\n")
    pid = int(wait_for(Path(f"{site}.pids").read_text))
    qmaster.process.stdin.close()
    qmaster.process.stdin = None
    assert qmaster.process.wait(20) == 0
    assert not Path(f"/proc/{pid}").exists()
