"""A real exporter on a test's host, and what it serves."""

import re
import sys
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from support import until

EXPORTER = str(Path(sys.executable).with_name("admit-exporter"))
GIB = 2**30
_DIRECT = urllib.request.ProxyHandler({})


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [s for f in text_string_to_metric_families(text) for s in f.samples]

    def find(self, name, /, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def value(self, name, /, **labels):
        """Of the one series that has these labels; None if there is none."""
        found = self.find(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def total(self, name, /, **labels):
        return sum(sample.value for sample in self.find(name, **labels))

    @property
    def states(self):
        return [s.labels["state"] for s in self.find("admit_device_state") if s.value]

    @property
    def stale(self):
        return {
            (s.labels["name"], s.labels["reason"])
            for s in self.find("admit_lease_stale")
            if s.value
        }

    @property
    def endings(self):
        reasons = {s.labels["reason"] for s in self.find("admit_leases_ended_total") if s.value}
        return {reason: self.total("admit_leases_ended_total", reason=reason) for reason in reasons}

    def up(self, source):
        return self.value("admit_source_up", source=source)


class Exporter:
    def __init__(self, host, *flags, interval="300ms", tls=None, program=(EXPORTER,), **options):
        usual = ["--listen", "127.0.0.1:0", "--interval", interval]
        self.process = host.spawn(*program, *usual, *flags, **options).says("serving")
        self.url = re.search(r"serving (\S+)/metrics", self.process.err)[1]
        self.tls = tls
        self._last = Scrape("")

    def get(self, path, **headers):
        """The status and the body."""
        handlers = [urllib.request.HTTPSHandler(context=self.tls)] if self.tls else []
        request = urllib.request.Request(self.url + path, headers=headers)
        try:
            with urllib.request.build_opener(_DIRECT, *handlers).open(request, timeout=30) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def scrape(self):
        status, body = self.get("/metrics")
        assert status == 200
        if body.decode() != self._last.text:  # parsing is most of a test's work
            self._last = Scrape(body.decode())
        return self._last

    def shows(self, condition):
        """Wait for a scrape that meets the condition, and return it."""
        until(lambda: condition(self.scrape()), what=lambda: self._last.text + self.process.err)
        return self._last

    def after_cycles(self, count=2):
        """A scrape made wholly from readings later than this call."""
        for _ in range(count):
            before = _read_at(self.scrape())
            scrape = self.shows(lambda s, before=before: _read_at(s) != before)
        return scrape

    def stop(self):
        self.process.terminate()
        assert self.process.ends() == 0
        assert "Traceback" not in self.process.err


def _read_at(scrape):
    return scrape.value("admit_source_last_success_timestamp_seconds", source="claims")
