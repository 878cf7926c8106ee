"""GPUs, and parts of GPUs, in lists of generic resources."""

import pytest

from drmon_agents.systems.slurm.jobs.placement import parse_gpus


@pytest.mark.parametrize(
    ("gres", "devices"),
    [
        ("gpu:a100:3(IDX:0-1,3),gpu:v100:1(IDX:4)", ["0", "1", "3", "4"]),
        ("nic:1(IDX:0),gpu(IDX:2)", ["2"]),
        ("gpu:(null):1(IDX:1)", ["1"]),
        ("gpu:2(IDX:N/A)", [None, None]),
        ("gpu(CNT:1)", [None]),
        ("shard:2(2/8,0/8),gpumem:4(CNT:4)", ["0"]),
    ],
)
def test_gpus_of_a_host(gres, devices):
    assert [gpu.device for gpu in parse_gpus("n1", gres, "")] == devices


@pytest.mark.parametrize(
    ("listed", "of_node", "expected"),
    [
        ("shard:2(IDX:1)", "gpu:a100:2,shard:a100:8", [("1", 0.5)]),
        ("shard:2(IDX:1)", "gpu:a:1(S:0),gpu:b:1(S:1),shard:8(S:0-1)", [("1", None)]),
        ("shard:a100:3(0/4,1/4,2/8)", "", [("1", 0.25), ("2", 0.25)]),
        ("mps:50(IDX:0)", "gpu:2,mps:400", [("0", 0.25)]),
    ],
)
def test_parts_of_gpus(listed, of_node, expected):
    assert [(gpu.device, gpu.share) for gpu in parse_gpus("n1", listed, of_node)] == expected
