"""What the storm's users ask for."""

from typing import NamedTuple

from faults.judge import SHARE
from support.host import job


class Demand(NamedTuple):
    options: dict
    """Keywords of `admit.acquire`, which are also flags of `admit run`."""
    seconds: float
    visible: bool
    """Most jobs never show in NVML, so that the live check can't hide a fault of another guard."""

    @property
    def flags(self):
        return [f"{'-n' if key == 'n' else f'--{key}='}{v}" for key, v in self.options.items()]

    def command(self, tag):
        return job(tag=tag, **{"work" if self.visible else "warm_up": self.seconds})

    @property
    def facts(self):
        """What the judge needs to know."""
        return {"n": self.options.get("n", 1), "share": "share" in self.options}


def draw(rng, mean_seconds, mig=False):
    options = rng.choices([{}, {"n": 2}, {"share": SHARE}], [7, 2, 1])[0]
    seconds = min(rng.expovariate(1 / mean_seconds), 3)
    return Demand({"mig": "any"} if mig else options, seconds, rng.random() < 0.3)
