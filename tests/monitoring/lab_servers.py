"""A lab's Prometheus and Alertmanager, started by the very commands that `admit setup` prints."""

import sys

from .setting_up import free_addresses, listen_flags


class Servers:
    def __init__(self, host, *flags):
        self.host, self.folder = host, host.folder / "config/admit/monitoring"
        self.at = free_addresses("exporter", "prometheus", "alertmanager")
        self._printed = host.admit("setup", *listen_flags(self.at), *flags).out.splitlines()
        self.edit("prometheus/prometheus.yml", "15s", "1s")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def start(self, name):
        if name == "exporter":
            flags = "--listen", self.at[name], "--interval", "1s"
            return self.host.spawn(sys.executable, "-m", "admit_exporter", *flags).says("http")
        (line,) = (line for line in self._printed if f"/{name}.yml " in line)
        ready = "Server is ready" if name == "prometheus" else "Listening on"
        return self.host.spawn("sh", "-c", f"exec env {line}").says(ready)
