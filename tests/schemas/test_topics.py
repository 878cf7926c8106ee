import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drmon_schemas.topics import Channel, Kind, Sender, Topics, level

TOPICS = Topics("default")


def test_topic_names():
    node = Sender(Kind.HOST, "node1.example")
    assert TOPICS.of(node, Channel.USAGE) == "drmon/v1/default/hosts/node1.example/usage"
    assert TOPICS.receipts(node) == "drmon/v1/default/receipts/hosts/node1.example"
    assert TOPICS.job_state("alice", "12.3") == "drmon/v1/default/jobs/alice/12.3/state"
    assert TOPICS.job_state(None, "12") == "drmon/v1/default/jobs/%/12/state"
    assert Topics("a/b").reservation("#+~é") == "drmon/v1/a%2Fb/reservations/%23%2B%7E%C3%A9"


@given(st.text(min_size=1, max_size=40), st.sampled_from(Kind), st.sampled_from(Channel))
def test_any_name_is_one_level_and_is_read_back(name, kind, channel):
    assert re.fullmatch(r"([A-Za-z0-9._@-]|%[0-9A-F]{2})+", level(name))
    assert TOPICS.parse(TOPICS.of(Sender(kind, name), channel)) == (Sender(kind, name), channel)


@pytest.mark.parametrize("spelling", ["node%31", "a%2fb", "a b", "%FF", "", "x" * 256])
def test_a_name_has_only_one_spelling(spelling):
    with pytest.raises(ValueError, match="not a name encoded"):
        TOPICS.parse(f"drmon/v1/default/hosts/{spelling}/usage")
