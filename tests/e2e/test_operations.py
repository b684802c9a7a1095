"""The commands of docs/lab/operations.md, run as they are written while a job runs."""

import json
import re
from types import SimpleNamespace

import pytest
import redis

from support import ROOT, free_port, until
from support.acl import redis_under_shipped_acl
from support.host import job, playing
from support.manual import examples
from support.submitting import submit

pytestmark = pytest.mark.soak

(
    REACH_OWN,
    REACH_DEPLOYED,
    BACKUP,
    RESTORE,
    NEW_OWN_PASSWORD,
    ADD_PASSWORD,
    END_OLD_PASSWORD,
    USER_LEAVES,
) = (code for _, code in examples("docs/lab/operations.md"))


def shell(host, code, status=0):
    process = host.spawn("bash", "-ec", code)
    assert process.ends() == status, (code, process.out, process.err)


def own_server(host):
    """`admit server`, with its files where the manual has them."""
    host.env |= {"HOME": str(host.folder), "ADMIT_STATE_DIR": ""}
    host.admit("server", "--detach", "--listen", free_port())
    return SimpleNamespace(
        run=lambda code, **options: shell(host, REACH_OWN + code, **options),
        stop=lambda: host.admit("server", "--stop"),
        start=lambda: host.admit("server", "--detach"),
        change_password=lambda: shell(host, REACH_OWN + NEW_OWN_PASSWORD),
    )


def deployed_server(host, make_redis):
    """As under Compose: it reads its users from the checkout. Its address and folder differ."""
    server, deploy = redis_under_shipped_acl(make_redis), host.folder / "deploy"
    deploy.mkdir()
    (deploy / "secrets").symlink_to(server.folder / "secrets")
    for name in ("make-secrets", "redis"):
        (deploy / name).symlink_to(ROOT / "deploy" / name)

    def here(text):
        text = text.replace("192.0.2.10", "127.0.0.1")
        text = re.sub(r"(?<=-p )19379|(?<=:)19379(?=/)", str(server.port), text)
        text = re.sub(r".*# not under Compose\n", "", text)
        return text.replace("/var/lib/admit-redis", str(server.folder))

    def run(code, **options):
        shell(host, here(REACH_DEPLOYED + code), **options)

    def install_url():
        config_of(host).parent.mkdir(parents=True, exist_ok=True)
        config_of(host).write_text(here((deploy / "secrets/config.toml").read_text()))

    def change_password():
        run(ADD_PASSWORD)
        host.admit("report")
        install_url()
        host.admit("report")
        run(END_OLD_PASSWORD)

    def stop():
        server.process.terminate()
        server.process.wait()

    install_url()
    return SimpleNamespace(run=run, stop=stop, start=server.start, change_password=change_password)


@pytest.fixture(params=["admit server", "deployed"])
def pool(request, make_host, make_redis):
    host = make_host(3)
    del host.env["ADMIT_REDIS_URL"]  # the config file decides
    host.env["ADMIT_TTL"] = "3s"
    is_own = request.param == "admit server"
    yield host, own_server(host) if is_own else deployed_server(host, make_redis)
    host.admit("server", "--stop")


def config_of(host):
    return host.folder / "config/admit/config.toml"


def url_of(host):
    return re.search('^redis_url = "(.*)"', config_of(host).read_text(), re.MULTILINE)[1]


def endings(host):
    leases = json.loads(host.admit("report", "--leases", "--json").out)["leases"]
    return {lease["name"]: lease["ending"] for lease in leases}


def test_a_backup_is_restored_under_a_running_job(pool):
    host, server = pool
    host.admit("policy", "set", "max_gpus", "3")
    host.admit("run", "--name", "before", "true")
    ended = host.hold("ended since")
    host.admit("reserve", "--name", "released since")
    server.run(BACKUP)
    host.admit("release")
    host.admit("policy", "set", "max_gpus", "2")
    host.admit("run", "--name", "after", "true")
    running = host.hold("running", "--devices", 2)
    host.finish("ended since")
    ended.ends()

    server.stop()
    server.run(RESTORE.replace("admit.rdb", "missing.rdb"), status=1)
    server.run(RESTORE)
    server.start()
    assert json.loads(host.admit("policy", "show", "--json").out)["max_gpus"] == 3
    expected = {"before": "finished", "ended since": "expired", "released since": "running"}
    until(lambda: endings(host) == expected | {"running": "running"}, what=lambda: endings(host))
    host.admit("release")
    host.finish("running")
    assert running.ends() == 0
    server.stop()
    server.start()
    assert endings(host) == expected | {"released since": "released", "running": "finished"}


def test_the_password_changes_under_running_and_waiting_work(pool):
    host, server = pool
    gate = host.folder / "gate"
    sweep = host.start("sweep", "--name", "s", "--count", 2, "--parallel", 1, *job(until=gate))
    until(host.ledger.runs)
    work = [sweep, host.hold("running", "-n", 2), host.wait_in_line("waiting")]
    submitted, old_url = submit(host, "--name", "submitted", "true"), url_of(host)
    with redis.Redis.from_url(old_url, protocol=2) as connected:
        connected.ping()
        server.change_password()
        with pytest.raises(redis.RedisError):
            connected.ping()
    assert "refused" in host.refuses("report", env={"ADMIT_REDIS_URL": old_url})
    gate.touch()
    host.finish("running", "waiting")
    assert [process.ends() for process in work] == [0, 0, 0]
    host.admit("wait", submitted)
    assert endings(host) == dict.fromkeys(["s", "running", "waiting", "submitted"], "finished")


def test_a_user_who_leaves(make_host, redis):
    host = make_host(1, redis)
    host.env |= playing("admin")
    host.admit("policy", "set", "max_gpus", 2, "--user", "ci")
    host.admit("reserve", env=playing("ci"))
    shell(host, USER_LEAVES)
    assert host.states() == ["free"]
