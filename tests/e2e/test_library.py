"""`admit.acquire` and `admit.devices`, each in a program of its own."""

import signal
import subprocess
import sys

import pytest

from support import ROOT, until
from support.host import job
from support.library import program


def build_libcuda(host):
    """The path of a small libcuda, and the variables that give it this host's cards."""
    library = host.folder / "libcuda.so.1"
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library]
    subprocess.run([*build, ROOT / "tests/support/libcuda.c"], check=True)
    return library, {"TEST_UUIDS": "".join(uuid[4:].replace("-", "") for uuid in host.uuids)}


def test_a_lease_sets_the_environment_and_its_release_restores_it(make_host, any_redis):
    host = make_host(3, any_redis)
    code = f"""
    before = dict(os.environ)
    with admit.acquire(2) as lease:
        assert (lease.indices, lease.uuids) == ([2, 1], {host.uuids[:0:-1]})
        assert (lease.torch_device, lease.torch_devices) == ("cuda:0", ["cuda:0", "cuda:1"])
        assert os.environ == before | lease.env
        assert lease.env["ADMIT_LEASE"] == lease.id == admit.devices()[1].leases[0].id
        assert states() == ["free", "leased", "leased"]
    lease.release()
    assert os.environ == before
    assert states() == ["free"] * 3
    admit.acquire()
    """
    assert host.python(program(code), env={"CUDA_VISIBLE_DEVICES": "2,1"}).err == ""
    host.assert_clean()
    assert not any_redis or any_redis.live_keys() == []


def test_errors_and_the_cpu(host):
    host.hold("holder", "-n", 2)
    code = """
    assert "held by" in refusal(admit.Unavailable, max_wait=0)
    assert "ask for fewer" in refusal(admit.Impossible, n=3)
    assert "max_wait: '5' needs a unit" in refusal(admit.AdmitError, max_wait="5")
    with admit.acquire(max_wait=0.1, fallback="cpu") as lease:
        assert (lease.id, lease.uuids, lease.torch_device) == (None, [], "cpu")
        assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
    assert "CUDA_VISIBLE_DEVICES" not in os.environ
    """
    assert "running on the CPU" in host.python(program(code)).err


def test_a_process_never_waits_for_itself(host):
    code = """
    first = admit.acquire()
    assert "pass set_env=False" in refusal(admit.AdmitError)
    second = admit.acquire(set_env=False)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0" != second.env["CUDA_VISIBLE_DEVICES"]
    assert "which this thread holds" in refusal(admit.Impossible, set_env=False)
    """
    host.python(program(code))
    host.assert_clean()


def test_threads_take_turns(make_host, redis):
    host = make_host(2, redis)
    code = f"""
    from concurrent.futures import ThreadPoolExecutor

    def trial(_):
        with admit.acquire(set_env=False) as lease:
            subprocess.run({job(warm_up=0.1)}, env=os.environ | lease.env, check=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(trial, range(8)))
    """
    host.python(program(code))
    assert (len(host.ledger.runs()), host.ledger.overlaps()) == (8, 0)
    assert redis.live_keys() == []


def test_forked_workers_neither_release_nor_keep_the_lease(make_host, redis):
    code = """
    with admit.acquire(2) as lease:
        if not (child := os.fork()):
            sys.exit(0)  # it leaves through the `with` block and atexit
        os.waitpid(child, 0)
        assert states() == ["leased", "leased"]
        if not os.fork():
            time.sleep(600)
    assert states() == ["free", "free"]
    """
    make_host(2, redis).python(program(code))
    assert redis.live_keys() == []


def test_a_lease_is_renewed_and_leaks_nothing(make_host, redis):
    host = make_host(1, redis)
    code = """
    def held():
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    admit.acquire().release()  # the first keeps a lock on the copy of admit, for good
    while threading.active_count() > 1:
        time.sleep(0.01)
    before = held()
    for _ in range(5):
        admit.acquire().release()
    while held() != before:
        time.sleep(0.01)
    lease = admit.acquire()
    print("holding", file=sys.stderr)
    time.sleep(600)
    """
    host.start_python(program(code), env={"ADMIT_TTL": "1s"}).says("holding")
    redis.client.flushall()
    assert until(redis.leases)


def test_a_time_limit_ends_the_process(host):
    code = "admit.acquire(time_limit=0.2); time.sleep(600)"
    assert "time limit" in host.python(program(code), status=-signal.SIGTERM).err
    until(lambda: host.states() == ["free", "free"], 5)


def test_ctrl_c_in_a_notebook_ends_the_wait_and_allows_another(host):
    host.hold("holder", "--devices", 0)
    code = """
    try:
        admit.acquire(devices=0)
    except KeyboardInterrupt:
        print(admit.acquire().indices)
    """
    process = host.start_python(program(code)).says("is waiting")
    process.send_signal(signal.SIGINT)
    assert (process.ends(), process.out) == (0, "[1]\n")


def test_a_process_that_has_a_context_stays_on_its_card(host):
    code = """
    with admit.acquire(devices=1):
        start_cuda()
    assert states() == ["free", "busy"]
    with admit.acquire(max_wait=0) as lease:
        assert (lease.indices, lease.torch_device) == ([1], "cuda:0")
    assert "CUDA fixed when it started" in refusal(admit.Impossible, devices=0)
    """
    host.python(program(code))


@pytest.mark.parametrize(("visible", "ordinal"), [(None, 2), ("3,2", 1)])
def test_where_cuda_has_started_the_ordinals_are_the_true_ones(make_host, visible, ordinal):
    host = make_host(4)
    library, cards = build_libcuda(host)
    code = f"""
    import ctypes
    cuda = ctypes.CDLL("{library}")
    with admit.acquire(devices=2) as lease:
        assert lease.torch_device == "cuda:0", "loaded is not started"
    cuda.cuInit(0)
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"  # too late
    with admit.acquire(devices=2) as lease:
        assert lease.torch_device == "cuda:{ordinal}"
    """
    host.python(program(code), env=cards | {"CUDA_VISIBLE_DEVICES": visible})


def test_once_cuda_has_started_the_leased_card_is_made_the_current_one(make_host):
    host = make_host(4)
    library, cards = build_libcuda(host)
    code = f"""
    import ctypes, logging, types
    said, calls = [], []
    logging.getLogger("admit").addFilter(lambda record: said.append(record.getMessage()))
    with admit.acquire(2, devices=[2, 3]):
        ctypes.CDLL("{library}").cuInit(0)  # as `torch.cuda.is_available()` does
    with admit.acquire(2):
        assert (os.environ["CUDA_VISIBLE_DEVICES"], said) == ("2,3", [])
    with admit.acquire(devices=3):
        assert "use lease.torch_device (cuda:1)" in said.pop()

    sys.modules["torch.cuda"] = types.SimpleNamespace(
        set_device=calls.append,
        device_count=lambda: calls.append(os.environ.get("CUDA_VISIBLE_DEVICES")),
    )
    for device, ordinal in (3, 1), (2, 0):
        calls.clear()
        lease = admit.acquire(devices=device)
        assert calls == [ordinal, None], "it must count the cards before the variable changes"
        assert (os.environ["CUDA_VISIBLE_DEVICES"], said) == (str(device), [])
        lease.release()
    with admit.acquire(devices=0, fallback="cpu"):
        assert 'plain "cuda" is still a card' in said.pop()
    """
    host.python(program(code), env=cards)


def test_workers_from_an_earlier_lease_tie_the_next_to_its_devices(host):
    code = """
    from concurrent.futures import ProcessPoolExecutor

    if __name__ == "__main__":
        with ProcessPoolExecutor(1) as pool:
            with admit.acquire(devices=1):
                pool.submit(start_cuda).result()
            with admit.acquire("1-2", max_wait=0) as lease:
                assert lease.indices == [1]
                assert pool.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == "1"
            for other in {"devices": 0}, {"n": 2}, {"devices": 0, "fallback": "cpu"}:
                assert "under an earlier lease" in refusal(admit.AdmitError, **other)
        assert admit.acquire(devices=0).indices == [0]
    """
    host.python(program(code))


def test_a_fork_waits_for_a_thread_that_starts_a_process(host):
    code = """
    from admit.util.spawning import spawn

    inside, read_end, write_end = threading.Event(), *os.pipe()

    class SlowToStart(dict):
        def items(self):  # Popen asks for these once it has made its pipe
            inside.set()
            time.sleep(0.3)
            return super().items()

    thread = threading.Thread(target=lambda: spawn(["true"], env=SlowToStart(os.environ)).wait())
    thread.start()
    inside.wait()
    if not os.fork():
        os.close(write_end)
        os._exit(len(os.read(read_end, 1)))
    thread.join(20)
    os._exit(thread.is_alive())
    """
    host.python(program(code))


def test_forks_just_after_acquire_hang_no_release(host):
    code = """
    for _ in range(5):
        with admit.acquire():
            for _ in range(10):
                if not os.fork():
                    time.sleep(600)
    assert states() == ["free", "free"]
    """
    host.python(program(code))


def test_a_forkserver_child_has_the_present_lease(host):
    code = """
    import multiprocessing

    def show():
        print(*sys.modules["early"].SEEN, flush=True)

    def in_a_child():
        child = multiprocessing.get_context("forkserver").Process(target=show)
        child.start()
        child.join()

    if __name__ == "__main__":
        multiprocessing.set_forkserver_preload(["early"])
        for device in (0, 1):
            with admit.acquire(devices=device) as lease:
                print(device, lease.id, file=sys.stderr)
                in_a_child()
        in_a_child()
    """
    early = 'import os; SEEN = [*map(os.getenv, ("CUDA_VISIBLE_DEVICES", "ADMIT_LEASE"))]'
    (host.folder / "early.py").write_text(early)
    process = host.python(program(code))
    assert process.out == process.err + "None None\n"


def test_a_module_is_named_as_it_was_run(host):
    (host.folder / "pkg").mkdir()
    code = "import admit; admit.acquire(); print(admit.devices()[0].leases[0].name)"
    (host.folder / "pkg/train.py").write_text(code)
    process = host.spawn(sys.executable, "-m", "pkg.train", "secret.py")
    assert (process.ends(), process.out) == (0, "pkg.train\n")


def test_a_pool_with_more_workers_than_cards_finishes(host):
    code = """
    from concurrent.futures import ProcessPoolExecutor

    contexts = []

    def trial(_):
        with admit.acquire() as lease:
            began = time.time()
            contexts[:] = contexts or start_cuda()
            time.sleep(0.05)
            return lease.indices[0], began, time.time()

    if __name__ == "__main__":
        with ProcessPoolExecutor(4) as pool:
            runs = sorted(pool.map(trial, range(12)))
        assert all(a[0] != b[0] or a[2] < b[1] for a, b in zip(runs, runs[1:]))
    """
    host.python(program(code))
    host.assert_clean()


def test_acquire_inside_admit_run_draws_from_the_job(host):
    code = "import admit; print(admit.acquire(max_wait=0).indices)"
    assert host.admit("run", "--devices", 1, "python", "-c", code).out == "[1]\n"
