import doctest

import pytest

import drmon
from drmon.caps import CapsError, MissingRatingError, derive
from tests.harness.client.jdl import JDL, MIB, amounts, caps, expand_names

WORK = "CPU >= ( 14000000 / 60 ) / SI00"


def test_the_example_in_the_package():
    assert doctest.testmod(drmon.caps) == (0, 3)


def test_a_whole_file():
    found = derive(JDL.read_text(), si00=1000)
    assert amounts(found) == (13980, 14400, 100 * MIB, 900 * MIB)
    assert [entry.text[:22] for entry in found.ignored] == ['Member("VO-demo-reco",']


@pytest.mark.parametrize(("si00", "seconds"), [(1000, 13980), (2500, 5580), (2500.9, 5580)])
def test_work_is_divided_as_integers(si00, seconds):
    assert caps(WORK, si00=si00).cpu_limit == seconds


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("CPU > 39", 39),
        ("40 <= CPU", 40),
        ("CPU == 40", 40),
        ("CPU >= 90.5", 90.5),
        ("CPU >= 7 / 2 * 10", 30),
        ("OTHER.gluecepolicymaxcputime >= 40", 40),
        ("GlueCEPolicyMaxCPUTime >= 40", 40),
        ('target["GlueCEPolicyMaxObtainableCPUTime"] >= 40', 40),
        ("other.GLUE2ComputingShareMaxCPUTime >= 600", 10),
        ("other.GLUE2.Computing.Share.MaxCPUTime >= 600 && CPU >= 5", 10),
        ("CPU >= 50 && CPU >= 40 && CPU <= 45000", 50),
        ("CPU >= 40 || CPU >= 50", 50),
        ("CPU >= 40 || CPU == 0", 40),
        ("0 is CPU || CPU >= 40", 40),
        ("!(CPU < 40 && CPU != 0)", 40),
        ("!(CPU < 40 || WALL < 10)", 40),
        ("(CPU < 40) == false", 40),
        ("CPU >= 40 || 1 > 2", 40),
        ("CPU >= 40 || CPU >= Missing", 40),
        ('(CPU >= 500 || SITE == "a") && CPU >= 10', 500),
        ('SITE == "a" ? CPU >= 40 : CPU >= 50', 50),
        ('CPU >= 10 * ifThenElse(SITE == "a", 4, 5)', 50),
        ("CPU >= (SI00 > 900 ? 40 : 50)", 40),
        ("SI00 > 2000 && CPU >= 90 || SI00 <= 2000 && CPU >= 40", 40),
        ("CPU * SI00 >= 233333", 234),
        ("CPU * SI00 > 240000", 240),
        ("CPU / 60 >= 4", 240),
        ("100 - CPU <= 60", 40),
        ("40000 / CPU <= SI00", 40),
        ("CPU >= 40 && WALL >= 2 * CPU", 40),
        ("CPU >= 40 && !isUndefined(CPU) && CPU != 999999999", 40),
        ('CPU >= max({20, int("40"), ceiling(2.5)})', 40),
        ("Requirements = CPU >= NEED; need = Hours * 60; hours = 2", 120),
        (
            "[Sizes = [small = 5; big = small * N]; N = 8; Requirements = CPU >= Sizes.big]",
            40,
        ),
        ("Long = CPU >= self.T[1]; T = {5, 40}; Requirements = Long;", 40),
        ("Requirements = CPU >= (Need ?: 40)", 40),
        ('Requirements = CPU >= 40; CERequirements = "CPU > 50"', 50),
        ('Requirements = CPU >= 50; CERequirements = "CPU > 40"', 50),
        ('N = 40; CeRequirements = strcat("CPU > ", N)', 40),
        ('Requirements = CPU >= 40; CERequirements = ""', 40),
        ('"CPU >= 40 && SITE == \\"a\\""', 40),
        ("CPU >= 40 && (" + " || ".join(f'SITE == "ce{n}"' for n in range(500)) + ")", 40),
    ],
    ids=lambda value: str(value)[:60],
)
def test_caps(text, minutes):
    assert caps(text, si00=1000).cpu_limit == minutes * 60


@pytest.mark.parametrize(
    ("text", "part", "reason"),
    [
        ("CPU <= 40", "CPU <= 40", "upper bound"),
        ("!(CPU >= 40)", "CPU >= 40", "upper bound"),
        ("CPU != 40", "CPU != 40", "ruling out"),
        ("CPU == 0", "CPU == 0", "no limit"),
        ("CPU > 0", "CPU > 0", "any amount"),
        ("CPU >= 40 || WALL >= 40", "CPU >= 40", "an alternative"),
        ("CPU >= 40 || CPU < 5", "CPU >= 40", "an alternative"),
        ("CPU >= 40 || CPU >= 0", "CPU >= 40", "an alternative"),
        ("CPU >= 40 || CPU =?= undefined", "CPU >= 40", "an alternative"),
        ("!(CPU < 40 && WALL < 10)", "CPU < 40", "an alternative"),
        ("CPU >= 10 && CPU >= other.Load * 9", "CPU >= other.Load * 9", "depends on other.Load"),
        ("CPU >= 10 && CPU + WALL >= 900", "CPU + WALL >= 900", "depends on"),
        ("CPU >= 10 && CPU * CPU >= 900", "CPU * CPU >= 900", "cannot solve"),
        ("CPU >= 10 && CPU >= novel(3)", "CPU >= novel(3)", "cannot solve"),
        ("CPU >= 10 && member(CPU, {60, 90})", "member(CPU, {60, 90})", "cannot solve"),
        ("CPU >= 999999999", "CPU >= 999999999", "too large"),
        ("CPU >= 1e308", "CPU >= 1e308", "too large"),
        ("CPU >= 1 / 0", "CPU >= 1 / 0", "error"),
        ('CPU >= "40"', 'CPU >= "40"', "string"),
        ("CPU >= Neded", "Neded", "not defined"),
        ("A = B; B = A; Requirements = CPU >= A", "A", "itself"),
        ("CPU >= 40 && SI00 > 2000", "SI00 > 2000", "never hold"),
        ("Requirements = CPU >= 40; requirements = true", "CPU >= 40", "later definition"),
        ('Executable = "a"; Rank = CPU >= 40', "the job description", "no Requirements"),
    ],
)
def test_no_cap_and_why(text, part, reason):
    found = caps(text, si00=1000)
    assert amounts(found) == (None,) * 4
    assert any(e.text == expand_names(part) and reason in e.reason for e in found.ignored), (
        found.ignored
    )


def test_glue_2_units():
    share = "other.GLUE2ComputingShareMax"
    text = f"{share}WallTime > 90 && {share}MainMemory > 2 && {share}VirtualMemory > 3"
    assert amounts(derive(text)) == (None, 90, 2 * MIB, 3 * MIB)


@pytest.mark.parametrize(
    ("attributes", "slots", "seconds"),
    [
        ("CpuNumber = 4", None, 400),
        ("CpuNumber = 4", 8, 800),
        ("HostNumber = 2; SMPGranularity = 3", None, 600),
        ("WholeNodes = true", None, None),
        ("WholeNodes = true", 16, 1600),
        ('CpuNumber = "4"', None, None),
    ],
)
def test_glue_2_cpu_time_is_for_each_slot(attributes, slots, seconds):
    text = f"{attributes}; Requirements = other.GLUE2ComputingShareMaxCPUTime >= 100"
    assert derive(text, slots=slots).cpu_limit == seconds


def test_a_rating_is_asked_for_only_when_a_cap_needs_it():
    with pytest.raises(MissingRatingError, match=r"GlueHostBenchmarkSI00.*--si00"):
        caps(WORK)
    assert caps("SI00 >= 500 && WALL >= 10").wallclock_limit == 600


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("CPU >= 10", 660),
        ("CPU >= 10 && WALL >= 5", 300),
        ('CPU >= 10 && (WALL >= 60 || SITE == "a")', 3600),
        ("CPU >= 10 && WALL >= other.Load", None),
        ("RAM >= 10", None),
    ],
)
def test_wallclock_from_cpu(text, seconds):
    assert caps(text, wallclock_from_cpu=1.1).wallclock_limit == seconds


@pytest.mark.parametrize("number", [0, -1, float("nan"), float("inf")])
@pytest.mark.parametrize("option", ["si00", "slots", "wallclock_from_cpu"])
def test_options_are_positive(option, number):
    with pytest.raises(CapsError, match="above 0"):
        caps("CPU >= 1", **{option: number})


def test_a_collection_is_not_capped_by_its_default():
    with pytest.raises(CapsError, match="give one job"):
        caps("Requirements = CPU >= 1; Nodes = {[Requirements = CPU >= 900]}")
