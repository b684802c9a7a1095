"""Hydra imports every plugin at every start, so admit is loaded only when a multirun begins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class AdmitLauncherConf:
    """Apart from the last four, these are the keywords of `admit.acquire`."""

    _target_: str = f"{__name__}.AdmitLauncher"
    n: Any = 1
    devices: Any = None
    exclude: Any = None
    model: Any = None
    min_mem: Any = None
    mig: Any = None
    share: Any = None
    max_used: Any = None
    max_util: Any = None
    order: Any = None
    priority: Any = None
    max_wait: Any = None
    fallback: Any = None
    ids: Any = None
    name: Any = "${hydra.job.name}"
    project: Any = None
    time_limit: Any = None
    idle_timeout: Any = None
    kill_after: Any = None
    preemptible: bool = False
    no_nest: bool = False
    parallel: int | None = None
    quiet: bool = False
    restart: bool = True
    live: bool = False


ConfigStore.instance().store(
    group="hydra/launcher", name="admit", node=AdmitLauncherConf, provider="admit"
)


class AdmitLauncher(Launcher):
    def __init__(self, **options: Any) -> None:
        self._options = options

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        from admit.batch.records.old_code import tidy_code
        from admit.hydra.multirun import Multirun

        self._multirun = Multirun(hydra_context, task_function, config, self._options, tidy_code)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        return self._multirun.launch(job_overrides, initial_job_idx)
