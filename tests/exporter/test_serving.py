"""The command line, HTTP, TLS and stopping."""

import contextlib
import gzip
import signal
import socket
import ssl
import subprocess
import urllib.error

import pytest

from admit.errors import BadRequest
from admit_exporter import options
from admit_exporter.server import MOST_CONNECTIONS
from exporter.harness import EXPORTER


def refusal(host, *flags, **keywords):
    process = host.spawn(EXPORTER, "--listen", "127.0.0.1:0", *flags, **keywords)
    assert process.ends() in (2, 125)
    (line,) = process.err.splitlines()
    assert line.startswith("admit-exporter: ")
    return line


@pytest.fixture
def certificates(scratch):
    """Two self-signed pairs, `server` and `client`."""
    for name in ("server", "client"):
        key = [
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-keyout",
            f"{name}.key",
        ]
        names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        command = ["openssl", "req", "-x509", *key, *names, "-out", f"{name}.pem"]
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
    return scratch


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (options.parse_listen, " localhost:80 ", ("localhost", 80)),
        (options.parse_listen, ":19400", ("0.0.0.0", 19400)),
        (options.parse_listen, "[::1]:9", ("::1", 9)),
        (options.parse_listen, "9400", ("127.0.0.1", 9400)),
        (options.parse_listen, "node1", ("node1", 19400)),
        (options.parse_xids, " 48, 79 95,", {48, 79, 95}),
        (options.parse_xids, "None", set()),
        (options.parse_interval, "1M", 60),
    ],
)
def test_flags_are_read_as_people_type_them(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (options.parse_listen, ["", ":", "²", "70000", "::1:9", "h:65536", "http://h:1", "h:-1"]),
        (options.parse_xids, ["", "all", "48,none", "1000", "-1", "4.8"]),
        (options.parse_interval, ["", "10", "0", "100ms", "11m"]),
        (options.parse_idle_after, ["0", "30", "soon"]),
    ],
)
def test_bad_values_are_refused_with_a_fix(parse, texts):
    for text in texts:
        with pytest.raises(BadRequest, match=r"; (write|use|give) "):
            parse(text)


def test_a_bad_start_gets_one_line(host):
    assert "--interval: '10' needs a unit" in refusal(host, "--interval", "10")
    assert "see `admit-exporter --help`" in refusal(host, "--port", "1")
    assert "secret" not in refusal(host, env={"ADMIT_REDIS_URL": "http://:secret@127.0.0.1"})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(host, "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert not host.processes()


def test_bad_tls_files_get_one_line(host, certificates):
    cert, key = certificates / "server.pem", certificates / "server.key"
    locked = certificates / "locked.key"
    subprocess.run(
        ["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:abcd", "-out", locked],
        check=True,
    )
    for flags, words in {
        (): "give --tls-cert and --tls-key",
        ("--tls-key", ""): "No such file",
        ("--tls-key", certificates / "client.key"): "not a certificate and its key",
        ("--tls-key", locked): "has a passphrase",
        ("--tls-key", key, "--tls-client-ca", key): "holds no certificate",
    }.items():
        assert words in refusal(host, "--tls-cert", cert, *flags)


def test_tls_can_require_a_client_certificate(host, certificates, export):
    context = ssl.create_default_context(cafile=certificates / "server.pem")
    files = [
        "--tls-cert",
        "../server.pem",
        "--tls-key",
        "../server.key",
        "--tls-client-ca",
        "../client.pem",
    ]
    exporter = export(host, *files, tls=context)
    assert exporter.url.startswith("https://")
    with socket.create_connection(
        ("127.0.0.1", exporter.url.rpartition(":")[2])
    ):  # and says nothing
        with pytest.raises((urllib.error.URLError, ssl.SSLError, ConnectionError)):
            exporter.scrape()
        context.load_cert_chain(certificates / "client.pem", certificates / "client.key")
        assert exporter.scrape().states == ["free", "free"]


def test_it_compresses_and_outlasts_clients_that_misbehave(host, export):
    exporter = export(host, interval="10m")
    address = "127.0.0.1", exporter.url.rpartition(":")[2]
    with contextlib.ExitStack() as stack:
        for number in range(MOST_CONNECTIONS + 10):
            client = stack.enter_context(socket.create_connection(address))
            client.sendall(b"GET /metrics" * (number % 2))
        stack.enter_context(socket.create_connection(address)).sendall(b"\xff\x00 junk\r\n\r\n")
        _, packed = exporter.get("/metrics?x=1", **{"Accept-Encoding": "gzip"})
    assert gzip.decompress(packed).decode() == exporter.scrape().text
    assert [exporter.get(path)[0] for path in ("/", "/healthz", "/etc/passwd")] == [200, 200, 404]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_stops_cleanly_even_while_the_driver_hangs(make_host, export, number):
    host = make_host("[[gpu]]")
    exporter = export(host, env={"ADMIT_DRIVER_TIMEOUT": "1h"})
    if number == signal.SIGTERM:
        host.set_machine('[[gpu]]\n[[fault]]\ndelay = "1h"')
        exporter.after_cycles()
    exporter.process.send_signal(number)
    assert exporter.process.ends() == 0
    assert exporter.process.err.count("\n") == 1
    host.assert_clean()
