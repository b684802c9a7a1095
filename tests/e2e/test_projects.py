"""`--project` and ADMIT_PROJECT, from each kind of request to the report."""

import json

from support import until
from support.host import ADMIT
from support.sshd import Network
from support.submitting import submit

VISION = {"ADMIT_PROJECT": "\ufeff vision\r\n"}
LIBRARY = """
import os, admit
with admit.acquire(name="acquired"):
    pass
with admit.acquire(name="keyword", project="speech"):
    assert os.environ["ADMIT_PROJECT"] == "speech"
assert "vision" in os.environ["ADMIT_PROJECT"]
assert admit.submit(["true"], name="sent").wait() == 0
"""


def projects(host, **options):
    """Each lease's name and project, in the order of their starts."""
    leases = json.loads(host.admit("report", "--leases", "--json", **options).out)["leases"]
    return [(lease["name"], lease["project"]) for lease in leases]


def test_every_kind_of_request_has_one(make_host, redis):
    host = make_host(2, redis)
    host.admit("run", "--name", "variable", "true", env=VISION)
    host.admit("run", "--name", "none", "--project", "", "true", env=VISION)
    host.python(LIBRARY, env=VISION)
    sweep = "sweep", "--name", "s", "--count", 1, "--", "test", "-e", "mended"
    host.admit(*sweep, env=VISION, status=1)
    (host.folder / "mended").touch()
    host.admit("sweep", "--resume", "s", "--retry-failed")
    assert projects(host) == [
        ("variable", "vision"),
        ("none", ""),
        ("acquired", "vision"),
        ("keyword", "speech"),
        ("sent", "vision"),
        *[("s", "vision")] * 2,
    ]
    too_long = {"ADMIT_PROJECT": "x" * 201}
    assert "ADMIT_PROJECT: it has 201" in host.refuses("run", "true", env=too_long, status=2)


def test_a_job_passes_it_on_and_a_nested_request_counts_towards_its_parents(make_host, redis):
    host = make_host(3, redis)
    inner = ADMIT, "run", "--name", "inner", "--no-nest", "true"
    host.admit("run", "--name", "outer", "--project", "vision", "--", *inner)
    exports = host.admit("reserve", "--name", "held", "--project", "speech", "--export").out
    assert "ADMIT_PROJECT" not in exports
    nested = host.admit("run", "--in", "held", "--project", "x", "printenv", "ADMIT_PROJECT")
    assert nested.out == "speech\n"
    assert "they count towards project 'speech', not 'x'" in nested.err
    assert projects(host) == [("outer", "vision"), ("inner", "vision"), ("held", "speech")]


def test_it_travels_to_another_host_and_outlasts_retries(make_host, redis, scratch):
    login, far = make_host(1, redis), make_host(1, redis)
    far.env["ADMIT_PROJECT"] = "of the far login"
    Network(scratch / "network", [far], [login])
    fails = "sh", "-c", 'echo "[$ADMIT_PROJECT]" >>seen; false'
    first = submit(login, "--on", far.name, "--name", "a", "--retries", 1, *fails, env=VISION)
    login.admit("wait", first, status=1)
    login.admit("wait", login.admit("retry", first).out.strip(), status=1)
    login.admit("wait", submit(login, "--on", far.name, "--name", "b", *fails), status=1)
    assert (login.folder / "seen").read_text() == "[vision]\n" * 4 + "[]\n"
    login.admit("sweep", "--on", far.name, "--name", "s", "--count", 1, "true", env=VISION)
    assert projects(login) == [*[("a", "vision")] * 4, ("b", ""), ("s", "vision")]


def test_a_runner_keeps_the_order_of_jobs_that_differ_only_in_it(make_host, redis):
    host = make_host(1, redis)
    host.hold("first")
    order = [("0", "a"), ("1", "b"), ("2", "a"), ("3", "b")]
    code = f"import admit\nfor n, p in {order}: admit.submit(['true'], name=n, project=p)"
    host.python(code)
    until(lambda: sum(waiter.wait.count for waiter in host.scan().waiters) == 4)
    host.finish("first")
    host.assert_clean()
    assert projects(host)[1:] == order
