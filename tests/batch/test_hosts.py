"""`--on`: jobs that are sent through a real sshd to several hosts."""

import json
import shlex
import shutil
import sys

import pytest

from batch.test_one_host import AWKWARD, SHOW_ALL
from support import until
from support.host import ADMIT, job
from support.sshd import on_far_host
from support.submitting import becomes, jobs, status_of, submit, submit_held


def runs(lab, tag=None):
    return [(host.name, run.tag) for host in lab.hosts for run in host.ledger.runs(tag)]


@pytest.mark.parametrize("shared", [True, False], ids=["shared state_dir", "separate ones"])
@pytest.mark.parametrize(
    "count", [9, pytest.param(200, marks=[pytest.mark.soak, pytest.mark.timeout(1200)])]
)
def test_jobs_sent_to_any_host_each_run_exactly_once(make_lab, shared, count):
    lab = make_lab(3, shared=shared)
    for host in lab.hosts:
        host.hold("gate")
    command = on_far_host(job(work=0.3))
    code = f"import admit\nfor n in range({count}): "
    code += f"print(admit.submit([*{command}, f'tag={{n}}'], on='any').id)"
    sender = lab.login.start_python(code)
    assert (sender.ends(1000), sender.err) == (0, "")
    for host in lab.hosts:
        host.finish("gate")
    assert lab.login.start("wait", *sender.out.split()).ends(200) == 0
    ran_on = {tag: name for name, tag in runs(lab) if tag != "gate"}
    assert sorted(map(int, ran_on)) == list(range(count))
    assert len(runs(lab)) == count + 3
    assert set(ran_on.values()) == {host.name for host in lab.hosts}
    assert [status["host"] for status in jobs(lab.login)] == [ran_on[str(n)] for n in range(count)]
    for host in lab.hosts:
        assert not host.ledger.overlaps()
        tags = [int(run.tag) for run in host.ledger.runs()[1:]]
        assert tags == sorted(tags)
        host.assert_clean()
    records = list(lab.login.folder.parent.glob("**/spools/*/closed/*"))
    assert len(records) == 2 * count, "only its sender and its taker keep a job"


def test_a_job_goes_to_the_host_that_frees_first_and_is_followed_from_any(make_lab, redis):
    lab = make_lab()
    (first, second), login = lab.hosts, lab.login
    for host in lab.hosts:
        host.hold("gate")
    secret = {"ODD": "\n".join(AWKWARD), "TOKEN": "hunter2", "ADMIT_TTL": "77s", "DISPLAY": ":7"}
    words = sys.executable, "-c", SHOW_ALL, *AWKWARD
    sent = submit(login, "--on", "Any", "--name", "show", *words, env=secret)
    chained = submit(first, "--after", "show", "-n0", "true")
    until(lambda: "node1: GPU 0 held by" in status_of(login, sent)["reason"])
    login.admit("update", sent, "--priority", "low")
    until(lambda: [w["priority"] for w in login.status("--all")["queue"]] == ["low", "low"])
    follower = login.start("logs", "-f", sent).says("is queued")
    second.finish("gate")
    assert follower.ends() == 0
    arguments, environment, folder = json.loads(follower.out)
    assert (arguments, environment["ODD"], folder) == (AWKWARD, secret["ODD"], str(login.folder))
    assert environment["ADMIT_HOST"] == second.name
    assert not {"ADMIT_TTL", "DISPLAY"} & environment.keys()

    login.admit("wait", chained)
    assert status_of(first, sent).items() >= {"host": "node1", "command": None}.items()
    assert first.admit("logs", sent).out == follower.out
    assert "ssh -- node1 admit logs" in first.refuses("logs", sent, env={"ADMIT_HOSTS": None})
    again = first.admit("retry", sent).out.strip()
    assert "hunter2" in login.admit("logs", "-f", again).out
    stored = "".join(str(redis.client.hgetall(key)) for key in redis.client.keys("*:job:*"))
    assert sent in stored
    assert not any(text in stored for text in ("hunter2", "json.dumps", str(login.folder)))


@pytest.mark.parametrize("shell", ["zsh", "fish", "tcsh"])
def test_words_arrive_whole_through_any_login_shell(make_lab, shell):
    lab = make_lab(1)
    (host,), login = lab.hosts, lab.login
    program = shutil.which(shell)
    assert program, f"there is no {shell}; tests/run installs it"
    lab.network.stop(host)
    # The account's shell can't be changed, so sshd hands the command to this one, which chatters.
    lab.network.start(host, f'ForceCommand printf hello; exec {program} -c "$SSH_ORIGINAL_COMMAND"')
    (spaced := login.folder / "my bin").mkdir()
    (spaced / "admit").symlink_to(ADMIT)
    variables = {
        "ODD": "\n".join(AWKWARD),
        "ADMIT_REMOTE_ADMIT": f"'{spaced}/admit'",
        "LC_ALL": "C",
    }
    words = "--on=node0", "--follow", sys.executable, "-c", SHOW_ALL, *AWKWARD
    arguments, environment, _ = json.loads(submit(login, *words, env=variables).splitlines()[1])
    assert (arguments, environment["ODD"]) == (AWKWARD, variables["ODD"])


def test_a_cancel_from_afar(make_lab, redis):
    lab = make_lab()
    login, ended = lab.login, lab.login.folder / "ended"
    login.env["ADMIT_ON_END"] = f"echo $ADMIT_JOB_STATE >>{ended}"
    running = submit_held(login, "running", "--on", "node0", ledger=lab.hosts[0].ledger)
    lab.hosts[1].hold("gate")
    lab.hosts[0].running("running")
    queued = submit(login, "--on", "any", *on_far_host(job(tag="never")))
    with redis.frozen():
        assert "not cancelled" in login.admit("cancel", queued, status=125).err
    assert f"cancelled {queued}" in login.admit("cancel", queued, running).err
    lab.hosts[1].finish("gate")
    assert becomes(login, running, "cancelled")["signal"] == 15
    until(lambda: ended.exists() and ended.read_text() == "cancelled\n" * 2)
    for host in lab.hosts:
        # A holder that Redis has just kept waiting leaves its release to the next command.
        until(lambda host=host: not host.processes(), what=host.processes)
        assert host.states() == ["free"]
        host.assert_clean()
    assert (runs(lab, "never"), ended.read_text()) == ([], "cancelled\n" * 2)


def test_hosts_that_decline_say_why_and_keep_nothing(make_lab, make_redis, scratch):
    lab = make_lab(gpus=2)
    (first, second), login = lab.hosts, lab.login

    def refusal(*arguments, status=125, **variables):
        return login.refuses("submit", *arguments, status=status, env=variables)

    said = refusal("--on", "node0,nowhere", "-n", "3", "true")
    assert "node0: " in said
    assert "nowhere: can't reach it" in said
    assert "not found" in refusal("--on", "any", "no-such-program", status=127)
    assert "is not a host" in refusal("--on=-oProxyCommand=id", "true", status=2)
    assert "no hosts are set" in refusal("--on", "any", "true", ADMIT_HOSTS=None)
    assert "needs Redis" in refusal("--on", "any", "true", ADMIT_REDIS_URL=None)
    assert "another Redis" in refusal("--on", "node0", "true", ADMIT_REDIS_URL=make_redis().url)
    assert "namespace" in refusal("--on", "node0", "true", ADMIT_NAMESPACE="other")
    assert "set remote_admit" in refusal("--on", "node0", "true", ADMIT_REMOTE_ADMIT="/no/admit")
    assert "correct the setting ssh" in refusal("--on", "node0", "true", ADMIT_SSH="/no/ssh")
    stranger = f"{login.env['ADMIT_SSH']} -o UserKnownHostsFile=/dev/null"
    assert "run `ssh node0` once" in refusal("--on", "node0", "true", ADMIT_SSH=stranger)
    keyless = f"{login.env['ADMIT_SSH']} -o PubkeyAuthentication=no"
    assert "ssh-copy-id node0" in refusal("--on", "node0", "true", ADMIT_SSH=keyless)
    later = f"{sys.executable} -c 'import admit.cli.main as m; m.admit.__version__=\"9\"; m.main()'"
    assert "it has admit 9" in refusal("--on", "node0", "true", ADMIT_REMOTE_ADMIT=later)
    assert jobs(login) == []
    assert list(scratch.glob("**/spools/*/*/*")) == []

    lab.network.stop(second)
    sent = login.admit("submit", "true", env={"ADMIT_ON": "any"})
    assert "not queued on node1: can't reach it" in sent.err
    assert becomes(login, sent.out.strip(), "done")["hosts"] == [first.name]


def hosts_that_get_a_job(lab, *changes):
    """Those of a job for any host, sent after these changes to admit, and what its sender said."""
    imports = "import admit", "from admit.batch.hosts import logins, offers, ssh"
    sending = "print(admit.submit(['true'], on='any', begin='1h').id)"
    sender = lab.login.python("\n".join([*imports, *changes, sending]))
    return status_of(lab.login, sender.out.strip())["hosts"], sender.err


def test_where_not_all_hosts_can_get_a_job_the_busiest_is_left_out(make_lab):
    lab = make_lab(3)
    lab.hosts[0].hold("gate")
    assert hosts_that_get_a_job(lab, "offers.MAX_HOSTS = 2") == (["node1", "node2"], "")


def test_nine_hosts_get_a_job_and_a_tenth_that_hangs_is_not_waited_for(make_lab):
    lab = make_lab(10)
    *sound, hung = lab.hosts
    lab.network.stop(hung)
    lab.network.start(hung, "ForceCommand cat >/dev/null")
    changes = "logins.ENOUGH_HOSTS = 9", "ssh.OFFER_LOGIN_SECONDS = 3600"
    hosts, said = hosts_that_get_a_job(lab, *changes)
    assert hosts == [host.name for host in sound]
    assert f"not queued on {hung.name}: it gave no answer" in said


def test_of_many_hosts_only_four_say_why_a_job_waits(make_lab):
    lab = make_lab(5)
    for host in lab.hosts:
        host.hold("gate")
    sent = submit(lab.login, "--on", "any", "true")
    until(lambda: (status_of(lab.login, sent)["reason"] or "").endswith(" | and 1 more"))
    assert status_of(lab.login, sent)["reason"].count("node") == 4


def test_doctor_checks_each_host(make_lab):
    lab = make_lab()
    lines = lab.login.admit("doctor", "--on", "any").out.splitlines()
    checked = {tuple(line.split()[1:3]) for line in lines if line.startswith("ok")}
    subjects = "ssh", "admit", "driver", "claims", "redis"
    assert checked == {(host.name, subject) for host in lab.hosts for subject in subjects}
    lab.network.stop(lab.hosts[0])
    lab.network.stop(lab.hosts[1])
    lab.hosts[1].env["ADMIT_REDIS_URL"] = ""
    lab.network.start(lab.hosts[1])
    report = lab.login.admit("doctor", "--on", "node0, node1", status=125).out
    first, second = (line for line in report.splitlines() if line.startswith("problem"))
    assert "check that `ssh node0` works" in first
    assert "give it the same redis_url" in second


def test_what_ssh_config_has_for_a_persons_login_is_left_out(make_lab):
    lab = make_lab(1)
    config, asked = lab.network.folder / "config", lab.login.folder / "asked"
    theirs = "RequestTTY yes", "RemoteCommand tmux attach", "ExitOnForwardFailure yes"
    theirs += (f"LocalForward 127.0.0.1:{lab.network.ports['node0']} 127.0.0.1:1",)
    theirs += "PermitLocalCommand yes", f"LocalCommand touch {asked}"
    master = lab.login.folder / "master"
    theirs += "ControlMaster auto", f"ControlPath {master}", "ControlPersist 5"
    config.write_text("\n".join([*theirs, config.read_text()]))
    lab.login.admit("wait", submit(lab.login, "--on=node0", "true"))
    assert (asked.exists(), master.exists()) == (False, False)


def test_a_gateway_asks_nothing_and_one_that_drops_a_login_is_tried_again(make_lab):
    lab = make_lab(2)
    login, config = lab.login, lab.network.folder / "config"
    drop = "echo kex_exchange_identification: Connection closed by remote host >&2; exit 255"
    once = shlex.quote(f'mkdir {login.folder}/dropped 2>/dev/null && {{ {drop}; }}; exec "$@"')
    submit(
        login, "--on=node1", "true", env={"ADMIT_SSH": f"sh -c {once} sh {login.env['ADMIT_SSH']}"}
    )

    unknown_gateway = "Host node1\n ProxyJump node0\nHost node0\n HostKeyAlias unknown\n"
    config.write_text(unknown_gateway + config.read_text())
    (ask := login.folder / "ask").write_text(f"#!/bin/sh\ntouch {login.folder}/asked; echo no\n")
    ask.chmod(0o755)
    asking = {"SSH_ASKPASS": ask, "SSH_ASKPASS_REQUIRE": "force"}
    assert "host key is unknown" in login.refuses("submit", "--on=node1", "true", env=asking)
    assert not (login.folder / "asked").exists()
