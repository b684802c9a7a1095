"""`admit.acquire_async`, and leases that pass through a pool's threads."""

import inspect

import pytest

import admit
from support.library import program

ASYNC = """
    import asyncio

    async def soon(condition):
        while not condition():
            await asyncio.sleep(0.005)

    async def hold(until=None, **options):
        async with admit.acquire_async(**{"set_env": False, "quiet": True} | options) as lease:
            await (until or asyncio.Event()).wait()
            return lease.indices

    async def cancel(task):
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    def holding():
        return [n for n in os.listdir(os.environ["ADMIT_LOCK_DIR"]) if n.endswith(".hold")]
"""


def run(host, code):
    assert host.python(program(f"{ASYNC}{code}\n    asyncio.run(main())")).err == ""
    host.assert_clean()


def test_it_has_the_keywords_of_acquire():
    plain, other = map(inspect.signature, (admit.acquire, admit.acquire_async))
    assert plain.parameters == other.parameters


def test_tasks_take_turns_and_a_cancelled_one_leaves(make_host, redis):
    code = """
    async def main():
        done = asyncio.Event()
        async with admit.acquire_async() as lease:
            assert os.environ["ADMIT_LEASE"] == lease.id
            tasks = [asyncio.create_task(hold(until)) for until in (None, None, done)]
            await soon(lambda: len(waiting()) == 3)
            await cancel(tasks.pop(0))
            assert len(waiting()) == 2
            await cancel(tasks.pop(0))
            done.set()
        assert "ADMIT_LEASE" not in os.environ
        assert await tasks[0] == [0]
        holder = asyncio.create_task(hold(set_env=True))
        await soon(lambda: "ADMIT_LEASE" in os.environ)
        await cancel(holder)
        assert not holding() and "ADMIT_LEASE" not in os.environ
    """
    run(make_host(1, redis), code)
    assert redis.live_keys() == []


@pytest.mark.parametrize("times", [1, pytest.param(2, marks=pytest.mark.soak)])
def test_a_task_cancelled_at_its_grant_holds_nothing(make_host, times):
    code = f"""
    async def main():
        task = asyncio.create_task(hold(set_env=True))
        await asyncio.sleep(0)
        until(lambda: "ADMIT_LEASE" in os.environ)  # the loop is held, so the task can't hear of it
        if {times} == 2:
            task.cancel()
            await asyncio.sleep(0)
        await cancel(task)
        if {times} == 2:
            await soon(lambda: not holding())
        assert not holding() and "ADMIT_LEASE" not in os.environ
    """
    run(make_host(1), code)


def test_the_loop_runs_while_the_driver_hangs(make_host):
    code = """
    import psutil

    async def main():
        task = asyncio.create_task(hold())
        await soon(psutil.Process().children)
        assert not task.done()
        psutil.Process().children()[0].kill()
        await asyncio.wait([task])
        assert isinstance(task.exception(), admit.DriverError)
    """
    run(make_host('[[gpu]]\n[[fault]]\ncall = "nvmlInit"\ndelay = "1h"'), code)


def test_a_task_never_waits_for_itself_nor_blocks_the_task_it_waits_for(make_host):
    code = """
    async def main():
        async with admit.acquire_async(set_env=False):
            try:
                await hold()
            except admit.Impossible as error:
                assert "release it first" in str(error)
        other = asyncio.create_task(hold(set_env=True))
        await soon(lambda: "ADMIT_LEASE" in os.environ)
        assert refusal(admit.Impossible, set_env=False)
        await cancel(other)
    """
    run(make_host(1), code)


def test_a_pools_thread_waits_for_a_lease_that_it_has_handed_on(make_host):
    code = """
    from concurrent.futures import ThreadPoolExecutor
    from multiprocessing.pool import ThreadPool

    def take():
        return admit.acquire(set_env=False, quiet=True)

    def twice():
        lease = take()
        refused = refusal(admit.Impossible, set_env=False)
        lease.release()
        return refused

    def within(lease):
        with lease:
            return refusal(admit.Impossible, set_env=False)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(take).result()
        second = pool.submit(admit.acquire, set_env=False, quiet=True)
        until(lambda: waiting() or second.done())
        first.release()
        assert pool.submit(within, second.result()).result()
        assert pool.submit(twice).result()
    with ThreadPool(1) as pool, pool.apply(take):
        assert pool.apply(refusal, [admit.Unavailable], {"set_env": False, "max_wait": 0})
    refusals = []
    thread = threading.Thread(target=lambda: refusals.append(twice()))
    thread.start()
    thread.join()
    assert refusals
    """
    make_host(1).python(program(code))
