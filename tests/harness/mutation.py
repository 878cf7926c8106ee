"""Seeded damage to real input, for fuzzing parsers."""

import contextlib
import os
import random
import re

from drmon_schemas.codec import encode

#: How many mutants of each recording are tried.
ROUNDS = int(os.environ.get("DRMON_FUZZ_ROUNDS", 200))
_TOKEN = re.compile(r"\d+(?:\.\d+)?|[A-Za-z_]+|\s+|.", re.S)
_NUMBERS = ["-1", "0", "1e999", "nan", "inf", "9" * 30, "9" * 5000, "4294967295", "1.5", "²", "٣"]
_NUMBERS += ["1-0", "1-5:0", "0x10", "", "1-99999999999", "99:99:99:99:99"]
_TEXTS = ["", "\0", "\n", "\ufffd", "名", "x" * 300, "NONE", "N/A", "null", "true", "[]", "{}"]
_TEXTS += list("<>&\"':=,;@[](){}*\\/|$%-. ")


def mutants(text, count, seed):
    """Yield copies of `text`, each with a few tokens or lines changed, or cut short."""
    rng = random.Random(seed)
    tokens = _TOKEN.findall(text)
    numbers = [at for at, token in enumerate(tokens) if token[0].isdecimal()] or [0]
    for _ in range(count):
        copy = tokens.copy()
        for _ in range(rng.randint(1, 3)):
            at, roll = rng.randrange(len(copy)), rng.random()
            if roll < 0.5:
                copy[rng.choice(numbers)] = rng.choice(_NUMBERS)
            elif roll < 0.9:
                copy[at] = rng.choice([*_TEXTS, rng.choice(tokens)])
        lines = "".join(copy).splitlines(keepends=True) or [""]
        at, roll = rng.randrange(len(lines)), rng.random()
        if roll < 0.3:
            lines[at : at + 1] = lines[at : at + 1] * rng.choice([0, 2])
        mutant = "".join(lines)
        yield mutant[: rng.randrange(len(mutant) + 1)] if roll > 0.95 else mutant


def survives(parse, text, refusal, seed, rounds=ROUNDS):
    """Assert that each mutant of `text` parses to a value that can be sent, or raises `refusal`."""
    # The recording itself must give something, or its mutants would prove nothing.
    assert parse(text)
    for mutant in mutants(text, rounds, seed):
        with contextlib.suppress(refusal):
            encode(parse(mutant))
