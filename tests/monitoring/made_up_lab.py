"""Hours of a made-up lab's metrics, and what the dashboards make of them under `promtool`.

Times are in minutes, and there is a sample each minute.
"""

import json

from .dashboards import filled, grouped_by, looks, panel_titled, target_of
from .programs import DEPLOY, output_of

GIB = 2**30
_STATES = ("free", "leased", "busy", "drained", "unhealthy")


class MadeUpLab:
    def __init__(self, folder, now):
        self._folder, self.now = folder, now
        self._series, self._checks = [], []

    def add(self, metric, value, since=0, until=None, **labels):
        """A series of the exporter's. `value` is a number, or a function of the minute."""
        minutes = range(since, self.now + 1 if until is None else until)
        samples = ["_"] * since + [value(m) if callable(value) else value for m in minutes]
        labels = {"job": "admit", "instance": f"{labels.get('host')}:19400"} | labels
        name = metric if metric == "up" else f"admit_{metric}"
        self._series.append((name, labels, samples + ["stale"] * (until is not None)))

    def host(self, host, down=None, until=None):
        """`down` is a source that has failed since minute 10."""
        self.add("exporter_build_info", 1, until=until, host=host)
        for source in ("nvml", "claims", "redis"):
            labels = {"host": host, "source": source, "until": until}
            self.add("source_up", int(source != down), **labels)
            last = 600 if source == down else lambda minute: 60 * minute
            self.add("source_last_success_timestamp_seconds", last, **labels)

    def card(self, host, index, state="free", *, kept=0, room=None, load=0, reason="", until=None):
        """A whole GPU of 80 GiB. Returns the labels of its series."""
        gpu = {"host": host, "uuid": f"{host}-{index}", "until": until}
        self.add("gpu_info", 1, **gpu, index=index, name="NVIDIA H100")
        self.add("gpu_up", int(state != "unhealthy"), **gpu)
        if state != "unhealthy":
            self.add("gpu_utilization_ratio", load, **gpu)
            self.add("gpu_memory_total_bytes", 80 * GIB, **gpu)
            self.add("gpu_memory_used_bytes", 20 * GIB * (state != "free"), **gpu)
        room = 79.6 * (state == "free" and not kept) if room is None else room
        return self.device(gpu | {"device": index}, state, kept, room, reason)

    def device(self, labels, state, kept=0, room=0, reason=""):
        for name in _STATES:
            self.add("device_state", int(name == state), **labels, state=name)
        self.add("device_kept", kept, **labels)
        self.add("device_share_room_bytes", int(room * GIB), **labels)
        if reason:
            self.add("device_reason_info", 1, **labels, state=state, reason=reason)
        return labels

    def lease(self, device, user, name, since=0, idle_since=None, gpus=1, share=None):
        labels = device | {"user": user, "name": name, "since": since}
        self.add("lease_info", 1, **labels, kind="share" if share else "job")
        self.add("lease_gpus", gpus, **labels)
        self.add("lease_start_timestamp_seconds", 60 * since, **labels)
        self.add("lease_memory_used_bytes", 20 * GIB, **labels)
        last = self.now if idle_since is None else idle_since
        self.add("lease_last_active_timestamp_seconds", lambda m: 60 * min(m, last), **labels)
        if share:
            self.add("lease_share_bytes", share * GIB, **labels)

    def outsider(self, device, user, since=0, memory=20 * GIB):
        self.add("outside_processes", 1, since, **device, user=user)
        if memory:
            self.add("outside_use_memory_bytes", memory, since, **device, user=user)

    def scrape_twice(self):
        self._series += [
            (name, labels | {"instance": f"again-{labels['instance']}"}, samples)
            for name, labels, samples in self._series
        ]

    def renumber(self):
        """Give every card another index until 3 minutes ago, in series that were never ended."""
        change = self.now - 3
        for name, labels, samples in list(self._series):
            if key := next((key for key in ("device", "index") if key in labels), None):
                self._series.append((name, labels | {key: f"9{labels[key]}"}, samples[:change]))
                samples[:change] = ["_"] * len(samples[:change])

    def expect(self, board, title, heading, rows, at=None, within=None, **chosen):
        """Note what a column must hold, by the values of its rows' labels joined with `|`.

        A stat has no heading, and its `rows` is a number. A lone value may be out by `within`.
        """
        panel = panel_titled(board, title)
        if heading is None:
            target, names, rows, words = panel["targets"][0], [], {"": rows}, {}
        else:
            target = target_of(panel, heading)
            names = grouped_by(target)
            maps = (m for m in looks(panel)[heading].get("mappings", ()) if m["type"] == "value")
            words = {v.get("text"): code for m in maps for code, v in m["options"].items()}
        if isinstance(rows, set):
            rows = dict.fromkeys(rows, 1)
        values = dict.fromkeys(("host", "user", "sweep"), ".*") | {"__range": "6h"} | chosen
        expression = f"round(1000 * ({filled(target['expr'], values)}))"
        numbers = {key: round(1000 * float(words.get(value, value))) for key, value in rows.items()}
        if within and rows:
            (wanted,) = numbers.values()
            expression = f"floor(abs({expression} - {wanted}) / {1000 * within + 1})"
            numbers = dict.fromkeys(numbers, 0)
        samples = [
            {"labels": _selector("", dict(zip(names, key.split("|"), strict=False))), "value": n}
            for key, n in numbers.items()
        ]
        when = f"{self.now if at is None else at}m"
        self._checks.append({"expr": expression, "eval_time": when, "exp_samples": samples})

    def check(self):
        """Run the shipped recording rules over the series, and compare all that was expected."""
        series = [
            {"series": _selector(name, labels), "values": " ".join(map(str, samples))}
            for name, labels, samples in self._series
        ]
        case = {"interval": "1m", "input_series": series, "promql_expr_test": self._checks}
        rules = [str(DEPLOY / "prometheus/recording.yml")]
        (file := self._folder / "case.yml").write_text(
            json.dumps({"rule_files": rules, "evaluation_interval": "1m", "tests": [case]})
        )
        assert self._checks
        assert "SUCCESS" in output_of("promtool", "test", "rules", file)


def _selector(name, labels):
    pairs = (f'{label}="{value}"' for label, value in labels.items() if value != "")
    return f"{name}{{{','.join(pairs)}}}"
