"""A Redis started from the files in deploy/redis, as an admin would start it."""

import subprocess

import redis

from support import ROOT

SETTINGS = ROOT / "deploy/redis/redis.conf"


def make_secrets(folder, *hosts):
    """Run deploy/make-secrets, and return the passwords by user."""
    subprocess.run([ROOT / "deploy/make-secrets", folder, *hosts], check=True, capture_output=True)
    return {path.stem: path.read_text() for path in folder.glob("*.password")}


def redis_under_shipped_acl(make_redis):
    """Its `url` is the restricted user's, and its `client` may do anything.

    The shipped settings have an append-only file, so its data outlasts `kill` and `start`.
    """
    server = make_redis()
    server.kill()
    passwords = make_secrets(server.folder / "secrets", "127.0.0.1")
    # Later options win, so the address is given again after the shipped settings.
    server.options = ["--include", SETTINGS, "--aclfile", server.folder / "secrets/users.acl"]
    server.options += ["--bind", "127.0.0.1", "--port", server.port]
    server.url, unrestricted = (
        f"redis://{user}:{passwords[user]}@127.0.0.1:{server.port}/0"
        for user in ("admit", "operator")
    )
    server.client = redis.Redis.from_url(unrestricted, decode_responses=True, protocol=2)
    server.start()
    return server


def denials(server):
    """Each command, key or channel that the ACL has refused."""
    log = server.client.execute_command("ACL", "LOG", 128)
    entries = (dict(zip(entry[::2], entry[1::2], strict=True)) for entry in log)
    refused = {entry["object"] for entry in entries if entry["reason"] != "auth"}
    # redis-py offers its version, and ignores a refusal. Redis 7.0 rejects an ACL that allows it.
    # `admit doctor` asks for the default user's rule, and has another way if it is refused.
    return refused - {"client", "client|setinfo", "acl", "acl|getuser"}
