"""Jobs that wait for the word of a host that is down, after Redis has lost them."""

from admit.batch.runner.reporter import JobReporter
from admit.machine.machine import Machine
from admit.model.job import MAX_HOSTS, Summary
from admit.model.runner_notice import RunnerNotice
from admit.store.jobs import JobStore
from admit.util.users import current_user


def test_a_runner_repeats_only_its_share_at_a_beat_and_comes_round_to_all(redis, make_host):
    names = tuple(f"node{number}" for number in range(MAX_HOSTS))
    ids = {f"{number:012x}" for number in range(60)}
    with Machine(make_host(0).settings(redis_url=redis.url)) as machine:
        reporter, store = (
            JobReporter(machine, "node0"),
            JobStore(machine.connection, current_user()),
        )
        for job_id in ids:
            reporter.tell(Summary(job_id, current_user(), "train", 1.0, names))
        reporter.beat(notice := RunnerNotice("runner", "node0"))
        redis.client.delete(redis.keys.job_questions(current_user(), "node1"))
        asked = []
        for _ in range(5):
            reporter.beat(notice)
            asked.append(len(store.questions("node1")))
    assert asked == [12, 24, 36, 48, 60]
