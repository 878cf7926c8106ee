"""Compares drmon's evaluator and caps with HTCondor's own ClassAd library."""

import itertools
import random

import classad2

from drmon.caps import derive
from drmon.caps.evaluation import Evaluator
from drmon.caps.operators import ERROR, UNDEFINED
from drmon.caps.parsing import parse
from drmon.caps.tree import Constant
from tests.harness.client.jdl import expand_names
from tests.harness.mutation import ROUNDS

ATOMS = [
    *["0", "1", "2", "3", "7", "60", "-7", "14000000", "9223372036854775807", "0.0", "2.5", "1e3"]
    * 3,
    *["true", "FALSE", "undefined", "Error", '"a"', '"A"', '"12"', '""', "n", "N", "x", "missing"],
    *["inner.n", "inner.up", "inner.missing"],
]
SIGNS = "+ - * / % + - * / < <= > >= == != =?= =!= is isnt && || && || & | ^ << >> >>>"
FUNCTIONS = (
    "int real floor Ceiling round size toLower isUndefined isError isString isInteger isReal"
)
SPECIALS = {classad2.Value.Undefined: UNDEFINED, classad2.Value.Error: ERROR}


def any_expression(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(ATOMS)
    shape = rng.choice(
        [
            *[f"{{}} {rng.choice(SIGNS.split())} {{}}"] * 6,
            *[f"({{}} {rng.choice(SIGNS.split())} {{}})"] * 6,
            *[f"{rng.choice(FUNCTIONS.split())}({{}})"] * 3,
            f"{rng.choice('-+!~')}({{}})",
            f"{rng.choice(['min', 'max', 'sum', 'size'])}({{{{{{}}, {{}}}}}})",
            f"{rng.choice(['pow', 'strcat'])}({{}}, {{}})",
            "({} ? {} : {})",
            "(({}) ?: ({}))",
            "ifThenElse({}, {}, {})",
            "member({}, {{{}, {}}})",
            "{{{}, {}}}[{}]",
        ]
    )
    return shape.format(*(any_expression(rng, depth - 1) for _ in range(shape.count("{}"))))


def test_values_agree():
    attributes = "n = 5; x = n / 2.0; inner = [n = 9; up = n + x]"
    rng, scope, compared = random.Random(1), parse(attributes), 0
    for _ in range(ROUNDS * 3):
        text = any_expression(rng, 3)
        ours = Evaluator({}).reduce(parse(text), scope)
        if isinstance(ours, Constant):
            theirs = classad2.ClassAd(f"[{attributes}; it = {text}]").eval("it")
            theirs = SPECIALS[theirs] if isinstance(theirs, classad2.Value) else theirs
            assert repr(ours.value) == repr(theirs), text
            compared += 1
    assert compared > ROUNDS * 2


def condition(rng, depth):
    if depth and rng.random() < 0.8:
        shape = rng.choice(["({} && {})"] * 4 + ["({} || {})"] * 2 + ["!{}", "({} ? {} : {})"])
        return shape.format(*(condition(rng, depth - 1) for _ in range(shape.count("{}"))))
    if rng.random() < 0.15:
        return rng.choice(["(other.A)", "(other.B)", "(SI00 > 2)", "(undefined)", "(true)"])
    n, m = rng.randint(1, 12), rng.randint(1, 12)
    sides = [
        rng.choice(
            ["CPU"] * 6
            + ["CPU * SI00", "CPU / 2", "CPU + 3", "20 - CPU", "real(CPU) / 2", "24 / CPU"]
            + ["CPU % 5", "CPU - WALL", "WALL", "-CPU * -2"]
        ),
        rng.choice([f"{n}"] * 4 + [f"{n * m} / SI00 + 1", f"(other.A ? {n} : {m})"]),
    ]
    rng.shuffle(sides)
    return f"({sides[0]} {rng.choice(['>=', '<=', '>', '<'] * 2 + ['=='])} {sides[1]})"


def test_a_cap_is_never_tighter_than_the_expression():
    """If the job accepts any queue, it must accept one whose limit is within the job's cap."""
    rng, capped = random.Random(2), 0
    for _ in range(ROUNDS):
        text = expand_names(condition(rng, 3))
        if (cap := derive(text, si00=3).cpu_limit) is None:
            continue
        capped += 1
        job = classad2.ClassAd(f"[it = {text.replace('other.', '')}; GlueHostBenchmarkSI00 = 3]")
        for a, b, wallclock in itertools.product((True, False), (True, False), (1, 6, 30)):
            job.update({"A": a, "B": b, "GlueCEPolicyMaxWallClockTime": wallclock})
            shortest = next((n for n in range(1, 120) if accepts(job, n)), 0)
            # `> 39` asks for 39, though the shortest queue that it accepts has 40.
            assert shortest * 60 <= cap + 60, (text, a, b, wallclock)
            # A job that accepts a queue with a limit of 0 has no lower bound, so it must get no
            # cap.
            assert not accepts(job, 0), (text, a, b, wallclock)
    assert capped > ROUNDS / 10


def accepts(job, minutes):
    job["GlueCEPolicyMaxCPUTime"] = minutes
    return job.eval("it") is True
