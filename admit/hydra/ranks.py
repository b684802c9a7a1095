"""Making a job look like a single run to the processes that it starts from `sys.argv`.

Lightning's DDP starts its other ranks so. Given the multirun's arguments, each would run all the
jobs again.
"""

import os
import sys
from typing import Any, cast

from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from admit.gpu.visible import ORDER, VISIBLE


class AsSingleRun(Callback):
    """It is a callback because Hydra settles a job's output folder only as the job starts."""

    def on_job_start(self, config: DictConfig, **_: Any) -> None:
        hydra: Any = HydraConfig.get()
        with read_write(hydra):
            hydra.run.dir = hydra.runtime.output_dir  # Lightning passes this on to its ranks
        settings = {
            "hydra.run.dir": hydra.runtime.output_dir,
            "hydra.sweep.dir": str(hydra.sweep.dir),
            "hydra.job.id": str(hydra.job.id),
            **{
                f"++hydra.job.env_set.{name}": os.environ[name]
                for name in hydra.job.env_set
                if name in (VISIBLE, ORDER) or name.startswith("ADMIT_")
            },
        }
        # The overrides come last, so that more can be appended. Of two, the later wins.
        sys.argv[1:] = [
            *_config_options(),
            *(word for word in _unresolved(hydra.overrides.hydra) if "hydra.mode=" not in word),
            *_unresolved(hydra.overrides.task),
            *(f"{key}={_quoted(value)}" for key, value in settings.items()),
            f"hydra.job.num={hydra.job.num}",
            "hydra.output_subdir=null",  # the job has saved its config already
            "hydra.mode=RUN",
        ]


def _config_options() -> list[str]:
    """Those of the present arguments that say where the config is."""
    given = get_args_parser().parse_args()
    options = {
        "--config-path": given.config_path,
        "--config-name": given.config_name,
        "--config-dir": given.config_dir,
    }
    return [f"{option}={value}" for option, value in options.items() if value is not None]


def _unresolved(overrides: Any) -> list[str]:
    return cast(list[str], OmegaConf.to_container(overrides, resolve=False))


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
