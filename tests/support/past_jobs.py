"""A long history, made quickly: copies of one real job, stored as any release would leave them."""

import json
import os
import time

from admit.store.keys import Keys
from support import until
from support.submitting import runners, submit


class Copier:
    """Runs one job, `model`, on a host. Its copies get no line in `closings`."""

    def __init__(self, host, redis=None, *command, **options):
        self.host, self.redis = host, redis
        self.model = submit(host, "-n0", "--name", "model", "--", *command or ["true"], **options)
        host.admit("wait", self.model)
        until(lambda: not runners(host))
        (self.root,) = (host.folder / "state").glob("jobs-*")
        (record,) = self.root.glob(f"spools/*/closed/{self.model}")
        self.closed = record.parent
        self._record = json.loads(record.read_text().partition("\n")[0])
        self._attempt = json.loads((self.root / f"attempts/{self.model}.1").read_text())
        self._keys = Keys("default")
        self.news = self._keys.job_news(self._record["user"])
        self._listing = redis.client.hgetall(self._keys.job(self.model)) if redis else {}

    def copy(self, names, ago=60, over=0, on_disk=True, state="done", **fields):
        """Add a job for each name, and return their ids, oldest first.

        The last ended `ago` seconds ago, and the first `over` seconds before that.
        """
        ids, pipeline = [], self.redis and self.redis.client.pipeline(transaction=False)
        last, step = time.time() - ago, over / len(names) or 0.001
        for number, name in enumerate(names):
            ids.append(job_id := os.urandom(6).hex())
            end = last - step * (len(names) - 1 - number)
            about = {"id": job_id, "submitted_at": end - 2, **fields}
            attempt = self._attempt | {"started_at": end - 1, "ended_at": end, "state": state}
            attempt |= {"claim": job_id[::-1], "exit_status": int(state != "done")}
            if on_disk:
                request = self._record["request"] | {"name": name}
                record = self._record | about | {"queued_at": end - 2, "request": request}
                _write(f"{self.root}/attempts/{job_id}.1", attempt, end)
                _write(f"{self.closed}/{job_id}", record, end)
            if self.redis:
                summary = json.loads(self._listing["summary"]) | about
                summary |= {"name": name, "attempt": attempt}
                listing = self._listing | {"summary": json.dumps(summary)}
                pipeline.hset(self._keys.job(job_id), mapping=listing)
                pipeline.zadd(self.news, {job_id: round(end * 1000)})
                if len(pipeline) > 2000:
                    pipeline.execute()
        if self.redis:
            pipeline.execute()
        return ids


def _write(path, record, moment):
    with open(path, "w") as file:
        file.write(f"{json.dumps(record)}\n")
    os.utime(path, (moment, moment))
