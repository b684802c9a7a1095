"""Beyond loopback, an exporter names nobody without its password."""

import base64
import http.client
import sys

import pytest
from exporter.harness import Exporter

from admit.manage.exporter_password import exporter_passwords
from admit.settings import Settings
from admit_exporter.login import Login

from .browser import chromium

# Tests listen on loopback alone, so this exporter is made to take that for another machine.
FAR = """
import ipaddress, admit_exporter.main as program
ipaddress.IPv4Address.is_loopback = False
program.is_loopback = lambda host: False
program.main()
"""


def basic(password):
    return {"Authorization": f"Basic {base64.b64encode(f'any:{password}'.encode()).decode()}"}


def far_exporter(host, *flags):
    return Exporter(host, *flags, program=[sys.executable, "-c", FAR])


@pytest.mark.parametrize(
    ("client", "is_admitted"),
    [("127.0.0.1", True), ("::ffff:127.0.0.1", True), ("192.0.2.1", False), ("fe80::1%a", False)],
)
def test_only_loopback_needs_none_and_an_empty_one_is_none(client, is_admitted):
    headers = http.client.HTTPMessage()
    headers["Authorization"] = basic("")["Authorization"]
    assert Login(Settings()).admits(client, headers) == is_admitted


def test_it_has_the_password_that_setup_gives_prometheus_and_a_browser_is_asked_once(host):
    host.admit("setup")
    folder = host.folder / "config/admit/monitoring"
    assert "../exporter.password" in (folder / "prometheus/prometheus.yml").read_text()
    assert (folder / "exporter.password").stat().st_mode & 0o077 == 0
    password = (folder / "exporter.password").read_text()
    exporter = far_exporter(host)
    for path in "/", "/status.json", "/metrics":
        for wrong in {}, basic("wrong"), {"Authorization": "Basic é", "Cookie": "admit_login=é"}:
            assert exporter.get(path, **wrong)[0] == 401
        assert exporter.get(path, **basic(password))[0] == 200
    for path in "/healthz", "/docs/lab/alerts.md":
        assert exporter.get(path)[0] == 200

    with chromium() as browser:
        first = browser.new_context(http_credentials={"username": "any", "password": password})
        first.new_page().goto(exporter.url)
        later = browser.new_context(storage_state=first.storage_state()).new_page()
        later.goto(exporter.url)
        later.get_by_text("Where can I run?").first.wait_for()
        assert password not in str(first.cookies())


def test_public_opts_out(host):
    assert far_exporter(host, "--public").get("/status.json")[0] == 200


def test_a_pools_hosts_all_derive_one_that_is_not_the_pools():
    urls = "redis://:se%2Fcret@head:1/0", "redis://admit:se%2Fcret@10.0.0.1:1"
    one, other = (exporter_passwords(Settings(url)) for url in urls)
    assert one == other != ["se/cret"]
    assert exporter_passwords(Settings(urls[0], exporter_password="mine")) == [*one, "mine"]
