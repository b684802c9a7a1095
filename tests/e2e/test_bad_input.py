"""Each gets one line with the cause and the fix, and leaves nothing behind."""

import ctypes.util
import json
import os

import pytest


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["run", "-n", "3", "true"], 125, "has only 2 devices that could serve; ask for fewer"),
        (["run", "--min-mem", "40", "true"], 2, "--min-mem: '40' needs a unit; write 40M or 40G"),
        (["run", "--no-wait", "--max-wait", "1m", "true"], 2, "contradict"),
        (["run", "--model", "\x1b[2J\nA100", "true"], 125, r"\x1b[2J\nA100"),
        (["run", "--cards", "1", "true"], 2, "see `admit run --help`"),
        (["run"], 2, "COMMAND"),
        (["rnu"], 2, "see `admit --help`"),
        (["--redis-url", "localhost", "run", "true"], 125, "must begin with redis://"),
        (["run", "--lock-dir", "/dev/null/claims", "true"], 125, "set lock_dir"),
        (["cancel", "*"], 2, "is not an id"),
        (["report"], 125, "this needs Redis; run `admit server`"),
        (["policy", "set", "max_gpus", "1"], 125, "this needs Redis; run `admit server`"),
    ],
)
def test_a_bad_command_line(host, arguments, status, words):
    assert words in host.refuses(*arguments, status=status)
    host.assert_clean()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("error = 9", "not loaded; ask an admin"),
        ("error = 18", "version mismatch, as after an upgrade; ask an admin to reboot"),
        ('delay = "1h"', "did not answer in 1 s; see whether nvidia-smi works"),
    ],
)
def test_a_broken_driver(make_host, redis, fault, words):
    host = make_host(f'[[gpu]]\n[[fault]]\ncall = "nvmlInit"\n{fault}', redis)
    patience = {"ADMIT_DRIVER_TIMEOUT": "1s"} if "delay" in fault else {}
    assert words in host.refuses("run", "true", env=patience)
    host.assert_clean()
    assert redis.client.keys() == []


def test_no_driver_is_an_error_and_never_a_simulation(host):
    real = {"ADMIT_SIMULATE": None}
    if ctypes.util.find_library("nvidia-ml"):  # hide this machine's driver behind an empty file
        (host.folder / "libnvidia-ml.so.1").touch()
        real["LD_LIBRARY_PATH"] = host.folder
    assert "no NVIDIA driver found" in host.refuses("run", "true", env=real)
    assert "running on the CPU" in host.admit("run", "--fallback", "CPU", "true", env=real).err
    host.assert_clean()


def test_a_bad_config_file(host):
    config = host.folder / "config/admit/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text('lockdir = "/tmp"')
    refusal = host.refuses("run", "-q", "true")
    assert refusal == f"admit: {config}: unknown key 'lockdir'; did you mean lock_dir?\n"
    config.write_text("ttl = 30")
    assert f"{config}: ttl: '30' needs a unit" in host.refuses("run", "true")


def test_a_wrong_password_is_an_error_whatever_on_outage_says(make_host, make_redis):
    redis = make_redis(password="right")
    host = make_host(1, redis)
    wrong = {"ADMIT_REDIS_URL": redis.url.replace("right", "hunter2")}
    for command in (["run", "--fallback", "cpu", "true"], ["status"], ["reserve"]):
        refusal = host.refuses(*command, env=wrong)
        assert "refused the user or password; correct them" in refusal
        assert "hunter2" not in refusal
    host.assert_clean()


def test_an_unwritable_claim_folder(host):
    host.lock_dir.mkdir(0o555)
    refusal = host.refuses("run", "true", user=61001 if os.geteuid() == 0 else None)
    assert f"Permission denied; run `chmod 1777 {host.lock_dir}`" in refusal
    host.assert_clean()


def test_junk_in_the_claim_folder_is_ignored_and_left_alone(host):
    host.lock_dir.mkdir()
    precious = host.folder / "precious"
    precious.write_text("mine")
    names = (
        host.lock_dir / f"{number:012x}.{end}"
        for number in range(9)
        for end in ["hold", "wait", "front"]
    )
    for make in (
        os.mkfifo,
        os.mkdir,
        lambda path: path.symlink_to(precious),
        lambda path: path.symlink_to("/dev/zero"),
        lambda path: path.write_bytes(b"\xff\0" * 9),
        lambda path: path.write_text("[" * 100_000),
        lambda path: path.write_text(json.dumps({"format": 1, "id": path.stem, "devices": 7})),
        lambda path: (path.touch(), os.truncate(path, 2**32)),
    ):
        for _ in range(3):
            make(next(names))
    (host.lock_dir / "notes\n.txt").touch()
    before = host.files()
    assert host.admit("run", "-q", "-n", 2, "--no-wait", "true").err == ""
    assert host.files() == before
    assert precious.read_text() == "mine"
