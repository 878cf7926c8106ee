import random

import pytest

from drmon.caps import CapsError, JdlSyntaxError, derive
from tests.harness.client.jdl import JDL, MIB, amounts, caps


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n[\n", "\n").removesuffix("]\n"),
        lambda text: text.replace("\n]\n", "\n]; # the end"),
        lambda text: text.replace("  ", "\u00a0\t").replace(";\n", ";;\n"),
        str.upper,
    ],
)
def test_a_file_as_people_save_it(saved):
    found = derive(saved(JDL.read_text()), si00=1000)
    assert amounts(found) == (13980, 14400, 100 * MIB, 900 * MIB)


@pytest.mark.parametrize(
    ("text", "line", "column", "problem"),
    [
        ("(a > 1))", 1, 8, "closes nothing"),
        ("[\r\n  a = (1 > 2));\r\n]", 2, 14, "'[' on line 1 is still open"),
        ("a = 1;\nb = (1 > (2);\n", 2, 13, "'(' on line 2 is still open"),
        ("# note\n[ a = 1;", 2, 1, "never closed"),
        ("a > 1 &&\n", 1, 9, "ends after '&&'"),
        ("a = 1\nb = 2", 2, 1, "; or an operator missing"),
        ("other.a = 1", 1, 9, "compare with =="),
        ("a > 1 AND b", 1, 7, "write &&"),
        ("a >= 2GB", 1, 7, "no unit"),
        ('a = "b;\n', 1, 5, "string is never closed"),
        ("a > 1 /* b", 1, 7, "comment is never closed"),
        ("a = \u201cb\u201d", 1, 5, "plain"),
        ("a\0 \0=\0", 1, 2, "UTF-16"),
        (" // nothing\n", 1, 1, "no expression"),
        ("a > 9223372036854775808", 1, 5, "too large"),
        ("a > " + "9" * 5000, 1, 5, "too large"),
        ('x = 1;\nCERequirements = "a == \\"b\\")";', 2, 29, "within the string"),
        ('__import__("os").system("true")', 1, 24, "unexpected '('"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_mistake_is_pointed_at(text, line, column, problem):
    with pytest.raises(JdlSyntaxError) as caught:
        derive(text)
    assert (caught.value.line, caught.value.column) == (line, column)
    assert problem in str(caught.value)


def chain(first, link, length):
    links = (f"a{n + 1} = {link.format(f'a{n}')};" for n in range(length))
    return f"a0 = {first}; {' '.join(links)} Requirements = CPU >= a{length}"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (" " * 2**20 + "1", "characters"),
        ("a" + ";" * 50_000, "words and signs"),
        ("(" * 1000, "deep"),
        ("!" * 1000 + "a", "deep"),
        ("1+" * 1000 + "1", "deep"),
        (chain(1, "{}", 1000), "deep"),
        (chain(1, "{0} + {0}", 60), "steps"),
        ("CPU >= " + "+".join(["(other.a ? 1 : 2)"] * 60), "steps"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_too_big_is_refused(text, problem):
    with pytest.raises(CapsError, match=problem):
        caps(text)


def test_the_deepest_expression_allowed_is_solved():
    assert caps("CPU" + " + 1" * 140 + " >= 150").cpu_limit == 600


def test_damage_gives_caps_or_a_message():
    rng, text, refused = random.Random(1), JDL.read_text(), 0
    for _ in range(60):
        at = rng.randrange(len(text))
        damaged = text[:at] + rng.choice('()[]{}"\\;=!?:.,-0 ') + text[at + rng.randrange(3) :]
        try:
            derive(damaged, si00=1000)
        except CapsError:
            refused += 1
    assert 0 < refused < 60
