"""What follows from a job's figures."""

import re
import shlex

import pytest

from admit.model.device import Device
from admit.model.request import parse_request
from admit.model.usage import Usage
from admit.planner.selection import eligible
from admit.util.units import GIB, MIB
from admit.views import advice

A10 = Device("GPU-a", 0, "NVIDIA A10", memory_total=23028 * MIB)
L40S = Device("GPU-b", 1, "NVIDIA L40S", memory_total=46068 * MIB)
H100 = Device("GPU-c", 2, "NVIDIA H100 80GB HBM3", memory_total=81559 * MIB)
ODD = Device("GPU-d", 3, "NVIDIA Odd", memory_total=57 * GIB - MIB)


@pytest.mark.parametrize(
    ("options", "cards", "gib", "load", "said"),
    [
        ({}, [H100], 9, 0.11, ["card was mostly idle, at 11%", "`--share 11G` would do"]),
        ({}, [H100], 70, 0.11, ["mostly idle"]),
        ({}, [H100], 9, 0.5, ["--share 11G"]),
        ({}, [H100], 9, 0.95, []),
        ({}, [H100], 9, None, []),
        ({}, [H100], None, None, []),
        ({}, [H100], 0, 0, ["never used"]),
        ({"n": 2}, [H100, H100], 9, 0.11, ["cards were mostly idle"]),
        ({"share": "40G"}, [H100], 4, None, ["--share 5G"]),
        ({"share": "10G"}, [H100], 8, 0.11, []),
    ],
)
def test_advice_on_waste(options, cards, gib, load, said):
    lines = advice.on_waste(parse_request(**options), cards, Usage(gib and gib * GIB, load))
    assert len(lines) == len(said), lines
    assert all(part in line for part, line in zip(said, lines, strict=True)), lines


def test_run_speaks_only_of_a_long_job_that_wasted_its_card():
    def line(load, seconds):
        return advice.closing_line(parse_request(), [H100], Usage(70 * GIB, load), seconds)

    assert line(0.11, 7200) == "over 2h, the card was mostly idle, at 11% utilisation"
    assert [line(0.11, 60), line(0.9, 7200), line(None, 7200)] == [None] * 3


@pytest.mark.parametrize(
    ("options", "host", "next_card"),
    [
        ({}, [A10, H100, L40S], L40S),
        ({}, [A10, ODD], ODD),
        ({"exclude": "1"}, [A10, H100, L40S], H100),
        ({"exclude": "2"}, [A10, H100], H100),
        ({"devices": "0"}, [A10, H100], H100),
        ({"model": "A10"}, [A10, H100], H100),
        ({"share": "20G"}, [A10, H100], H100),
    ],
)
def test_the_retry_that_is_advised_gets_more_memory(options, host, next_card):
    said = advice.on_running_out("abc", parse_request(**options), [A10], Usage(), {"a": host}, {})
    words = shlex.split(re.search("`admit retry abc (.*)`", said)[1])
    given = {}
    for flag, value in zip(words[::2], words[1::2], strict=True):
        given |= {value: None} if flag == "--unset" else {flag[2:].replace("-", "_"): value}
    cards = eligible(parse_request(**options | given), host, "")
    assert min(cards, key=lambda card: card.memory_total) == next_card


def test_no_retry_is_advised_that_could_not_be_granted():
    def said(own, others, **options):
        hosts = {"a": own}, {"b": others}
        return advice.on_running_out("abc", parse_request(**options), [L40S], Usage(), *hosts)

    assert "no larger card" in said([A10, L40S], [L40S])
    assert "no larger card" in said([L40S, L40S, H100], [], n=2)
    assert "no larger card" in said([L40S], [], share="100%")
    assert "`admit retry abc --min-mem 80G --on b`" in said([L40S], [H100])
    assert "`admit retry abc --share 44G`" in said([L40S], [], share="30G")
