"""`admit.acquire` in a notebook. Of IPython, these programs have only what admit looks at."""

from support.library import program

KERNEL = """
    import types
    shell = types.SimpleNamespace(execution_count=1, kernel=object(), user_ns={})
    sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: shell)

    def next_cell():
        shell.execution_count += 1
"""


def test_a_cell_that_is_run_again_keeps_the_only_card_from_those_queued(make_host):
    host = make_host(1)
    code = """
    first = admit.acquire(idle_timeout="2h")
    assert "release it first" in refusal(admit.AdmitError, idle_timeout="2h"), "twice in one cell"
    print("holding", file=sys.stderr)
    until(waiting)
    next_cell()
    assert admit.acquire(idle_timeout="2h") is first
    next_cell()
    assert "release it first" in refusal(admit.AdmitError, idle_timeout="3h")
    with admit.acquire(idle_timeout="2h"):
        pass
    assert [lease.id for lease in admit.devices()[0].leases] == [first.id]
    assert os.environ["ADMIT_LEASE"] == first.id and waiting()
    """
    kernel = host.start_python(program(KERNEL + code)).says("holding")
    host.queue("queued")
    assert kernel.ends() == 0, kernel.err
    assert host.running("queued")


def test_a_cell_that_fell_back_tries_again_and_a_block_keeps_its_lease_to_itself(make_host):
    code = """
    other = admit.acquire(set_env=False)
    assert admit.acquire(fallback="cpu").torch_device == "cpu"
    other.release()
    next_cell()
    with admit.acquire(fallback="cpu") as lease:
        assert lease.torch_device == "cuda:0"
        next_cell()
        assert "release it first" in refusal(admit.AdmitError, fallback="cpu")
    assert states() == ["free"]
    """
    make_host(1).python(program(KERNEL + code))
