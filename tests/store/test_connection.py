"""Each way to reach Redis, and the difference between down and refused."""

import socket
import subprocess
import threading

import pytest

from admit import ConfigError
from admit.errors import StoreDown
from support import free_port
from support.connecting import refusal, takes_a_lease


def test_a_unix_socket(make_redis, scratch):
    make_redis("--unixsocket", scratch / "socket", password="hunter2")
    assert takes_a_lease(f"unix://:hunter2@{scratch}/socket")


def test_tls(make_redis, scratch):
    certificate, key, port = scratch / "cert.pem", scratch / "key.pem", free_port()
    request = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=test"
    request += f" -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}"
    subprocess.run(request.split(), check=True, capture_output=True)
    files = "--tls-cert-file", certificate, "--tls-key-file", key
    make_redis("--tls-port", port, *files, "--tls-auth-clients", "no")
    assert takes_a_lease(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}")
    assert "ssl_ca_certs=FILE" in refusal(f"rediss://127.0.0.1:{port}")
    assert "for another name" in refusal(f"rediss://localhost:{port}?ssl_ca_certs={certificate}")


def test_an_acl_user(redis):
    redis.client.execute_command("ACL SETUSER lab on >p@ss/word ~admit:* +@all")
    redis.client.execute_command("ACL SETUSER other on >hunter2 ~other:* +@all")
    redis.client.execute_command("ACL SETUSER partial on >hunter2 ~* +@all -zadd")
    address = f"127.0.0.1:{redis.port}"
    assert "denies this user" in refusal(f"redis://other:hunter2@{address}")
    assert takes_a_lease(f"redis://lab:p%40ss%2Fword@{address}")
    assert "denies this user" in refusal(f"redis://partial:hunter2@{address}/1")


def test_a_wrong_missing_or_unwanted_password_is_no_outage(make_redis):
    locked, unlocked = make_redis(password="right"), make_redis()
    for login, server in ((":hunter2@", locked), ("", locked), (":hunter2@", unlocked)):
        assert "refused the user or password" in refusal(f"redis://{login}127.0.0.1:{server.port}")


def test_a_bad_option_or_database_is_no_outage(redis):
    assert "correct redis_url" in refusal(f"redis://127.0.0.1:{redis.port}/99")
    with pytest.raises(ConfigError, match="bad option"):
        takes_a_lease(f"{redis.url}?pasword=hunter2")


def test_a_dead_or_frozen_server_is_an_outage(redis):
    with redis.frozen(), pytest.raises(StoreDown, match="does not answer"):
        takes_a_lease(redis.url)
    redis.kill()
    with pytest.raises(StoreDown, match="unreachable"):
        takes_a_lease(redis.url)


def test_a_commit_whose_reply_is_lost_is_still_won(redis):
    def relay(listener):
        for loses_the_grant in (True, False):
            client = listener.accept()[0]
            with client, socket.create_connection(("127.0.0.1", redis.port)) as server:
                while data := client.recv(1 << 16):
                    server.sendall(data)
                    reply = server.recv(1 << 16)
                    if loses_the_grant and reply == b"$2\r\nok\r\n":
                        lost.append(reply)
                        break
                    client.sendall(reply)

    lost = []
    assert takes_a_lease(redis.url + "?db=1")  # loads the script, so each request is one packet
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        assert takes_a_lease(f"redis://127.0.0.1:{listener.getsockname()[1]}")
    assert len(lost) == len(redis.leases()) == 1
