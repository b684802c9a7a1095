"""The decisions of `admit doctor --monitoring`."""

import pytest

from admit.errors import BadRequest
from admit.manage.doctor.monitoring.delivery import Counts, verdict
from admit.manage.doctor.monitoring.examine import _from_here
from admit.manage.doctor.monitoring.links import Links, check_links
from admit.manage.doctor.monitoring.receivers import Channel, channels_in
from admit.manage.doctor.monitoring.targets import judge_targets
from admit.manage.doctor.monitoring.web import WebServer


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        (" head ", "http://head:9090"),
        ("[::1]:91", "http://[::1]:91"),
        ("HTTPS://me:p%40ss@head/metrics/", "https://head/metrics"),
    ],
)
def test_an_address_as_it_is_typed(typed, url):
    assert WebServer.at("Prometheus", typed).url == url


@pytest.mark.parametrize("typed", ["", "9090", "file:///x", "head:port", "me:1/secret@head", "[x"])
def test_what_is_no_address(typed):
    with pytest.raises(BadRequest, match=r"^that is not an address of Prometheus; write HOST:PORT"):
        WebServer.at("Prometheus", typed)


@pytest.mark.parametrize(
    ("prometheus", "posts_to", "url"),
    [
        ("127.0.0.1", "http://alertmanager:9093/api/v2/alerts", "http://127.0.0.1:9093"),
        ("head", "http://localhost:9093/api/v2/alerts", "http://head:9093"),
        ("head", "https://alerts.lab/am/api/v2/alerts", "https://alerts.lab/am"),
    ],
)
def test_alertmanager_is_found_where_prometheus_posts(prometheus, posts_to, url):
    assert _from_here(posts_to, WebServer.at("Prometheus", prometheus)).url == url


def target(instance, error="", job="admit", **labels):
    return {
        "labels": {"job": job, "instance": instance, **labels},
        "scrapeUrl": f"http://{instance}/metrics",
        "health": "down" if error else "up",
        "lastError": error and f'Get "http://{instance}/metrics": {error}',
    }


def test_a_host_is_known_by_any_of_its_names():
    targets = [target(f"{name}:1") for name in ("Node1.lab.example", "10.0.0.2", "10.0.0.3")]
    exporters = [t["labels"] | {"host": h} for t, h in zip(targets, "abc", strict=True)]
    pool = {"node1": [], "b": [], "alias": ["10.0.0.3"], "10.0.0.4": []}
    (missing, fine) = judge_targets(targets, exporters, [], pool)
    assert missing[1].startswith("10.0.0.4 is in the pool, but")
    assert fine == ("ok", "Prometheus reads 3 of 4 hosts")


@pytest.mark.parametrize(
    ("one", "words"),
    [
        (target("a:1", "dial tcp: lookup a on 127.0.0.53:53: no such host"), "does not resolve"),
        (target("a:1", "context deadline exceeded"), "its firewall"),
        (target("a:1", "x509: certificate signed by unknown authority"), "about TLS"),
        (target("timeout:1", "odd"), "its scrape fails (odd)"),
        (target("a:1", host="a"), "take that label off"),
        (target("a:1", job="gpus"), "job is gpus; name it admit"),
    ],
)
def test_why_a_target_is_no_good(one, words):
    ((level, text),) = judge_targets([one], [one["labels"]], [], {})
    assert (level, words in text) == ("problem", True)


@pytest.mark.parametrize(
    ("expected", "counts", "is_last", "told"),
    [
        (1, Counts(sendings=1, tries=2, failed_tries=1), False, "ok was delivered"),
        (1, Counts(sendings=1, tries=1, failed_tries=1), False, None),
        (1, Counts(sendings=1, tries=3, failed_tries=3), False, "problem was not delivered"),
        (1, Counts(sendings=2, tries=1), False, None),
        (1, Counts(2, 1, 2, 1), False, "warning may have reached"),
        (2, Counts(2, 1, 2, 1), False, "problem reached only some"),
        (1, Counts(sendings=1), True, "problem got no answer"),
        (1, Counts(), True, "problem has not been sent"),
    ],
)
def test_delivery_is_claimed_only_when_the_counts_prove_it(expected, counts, is_last, told):
    found = verdict(expected, counts, is_last)
    assert " ".join(found).startswith(told) if told else found is None


def test_placeholders_are_told_from_real_names():
    settings = {
        "global": {"smtp_smarthost": "mail.lab.example:587"},
        "receivers": [
            {"name": "chat", "slack_configs": [{"api_url": "https://lab.example.org/x"}]},
            {"name": "user", "email_configs": [{"to": "a@uni.org", "html": ""}]},
            {"name": "nobody"},
        ],
    }
    assert channels_in(settings) == [
        Channel("chat", "slack", has_default_links=True),
        Channel("user", "email", is_placeholder=True),
    ]


def test_links_that_only_this_machine_could_open_are_warned_of():
    links = Links({"admit_grafana": "http://0.0.0.0:3000"}, "docs/lab/alerts.md")
    assert [level for level, _ in check_links(links)] == ["warning", "warning"]
