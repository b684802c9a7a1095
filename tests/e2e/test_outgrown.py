"""A share that outgrows its size is told, and so are its neighbours."""

import time

import pytest

from support import until
from support.library import program

ABOVE = "uses 60G of GPU 0, above its share of 10G"


def test_the_share_and_its_neighbour_are_told_once_and_go_on(make_host):
    host = make_host(2)
    apart = host.hold("apart", "--share", "10G", "--devices", 1)
    modest = host.hold("modest", "--share", "10G", "--devices", 0)
    greedy = host.hold("greedy", "--share", "10G", "--devices", 0, job_options={"gib": 60})
    greedy.says(f"{greedy.id} {ABOVE}")
    modest.says(f"(greedy) {ABOVE}, so {modest.id} may run out of memory")
    late = host.hold("late", "--share", "1G", "--devices", 0)
    processes = apart, modest, greedy, late
    for process in processes[1:]:  # the first two have now glanced again
        process.says("uses 4G of GPU 0, above its share of 1G")
    until(lambda: not host.helpers())
    host.finish("apart", "modest", "greedy", "late")
    assert [process.ends() for process in processes] == [0] * 4
    assert [process.err.count("warning") for process in processes] == [0, 2, 2, 2]
    host.assert_clean()


@pytest.mark.soak
def test_an_old_neighbour_is_told_before_its_own_next_glance(make_host):
    host = make_host(1)
    modest = host.hold("modest", "--share", "10G")
    time.sleep(15)  # its glances are at 2, 6, 14 and 30 seconds
    host.hold("greedy", "--share", "10G", job_options={"gib": 60}).says(ABOVE)
    until(lambda: ABOVE in modest.err, seconds=5)


@pytest.mark.soak
def test_one_programs_shares_count_together(make_host):
    code = """
    import logging
    said = []
    logging.getLogger("admit").addFilter(lambda record: said.append(record.getMessage()))
    admit.acquire(share="10G")
    admit.acquire(share="10G", set_env=False)
    start_cuda(25 * 2**30)
    until(lambda: said)
    assert "uses 25G of GPU 0, above its share of 20G" in said[0], said
    """
    make_host(1).python(program(code))
