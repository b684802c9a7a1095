"""A simulated machine, from a number of GPUs, a preset or a file (see docs/jobs/simulator.md)."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from admit.errors import AdmitError, ConfigError
from admit.model.faults import THROTTLES
from admit.util.text import choose_from, quoted

if TYPE_CHECKING:
    from admit.settings import Settings

MAX_GPUS = 64
MIG_SLOTS = 7
PRESETS = Path(__file__).with_name("presets")
_MIB = 1 << 20
Table = dict[str, Any]


def address_of(settings: "Settings") -> str:
    """All that another process needs to find the same machine."""
    assert settings.simulate
    source = settings.simulate
    if (preset := PRESETS / f"{source.lower()}.toml").is_file() and not os.path.exists(source):
        source = str(preset)
    elif not re.fullmatch(r"-?[0-9]{1,9}", source):
        source = os.path.abspath(os.path.expanduser(source))
    return json.dumps([source, settings.host, str(settings.lock_dir / "simulated")])


class SimulatedDevice:
    """A GPU or a MIG instance. Its `table` has the keys of `_GPU_KEYS`."""

    def __init__(self, identity: str, index: int, table: Table, prefix: str = "GPU") -> None:
        digits = hashlib.sha256(identity.encode()).hexdigest()
        groups = (digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:32])
        self.uuid: str = table.get("uuid") or "-".join((prefix, *groups))
        self.index = index
        self.table = table
        self.parent: SimulatedDevice | None = None
        self.slot: int | None = None
        self.gpu_instance: int | None = None
        self.compute_instance = 0
        self.instances: dict[int, SimulatedDevice] = {}

    @property
    def in_mig_mode(self) -> bool:
        return "mig" in self.table

    @property
    def has_gpm(self) -> bool:
        hopper_or_later = re.search(r"\bG?[HB][1-8]00\b", self.table["model"].upper())
        return bool(self.table.get("gpm", hopper_or_later))


class SimulatedMachine:
    def __init__(self, address: str) -> None:
        source, host, contexts = json.loads(address)
        try:
            top = _checked(_read(source), _MACHINE_KEYS)
            tables = [table for table in top.get("gpu", []) for _ in range(table.get("count", 1))]
            if len(tables) > MAX_GPUS:
                raise ConfigError(f"that is {len(tables)} GPUs", f"simulate at most {MAX_GPUS}")
        except AdmitError as error:
            raise ConfigError(f"ADMIT_SIMULATE={source}: {error.cause}", error.fix) from None
        name = top.get("machine", host)
        self.driver_version: str = top.get("driver", "590.48.01")
        self.system: Table = {key: top.get(key) for key in ("wsl", "system_memory")}
        self.call_log = Path(source).parent / top["call_log"] if "call_log" in top else None
        self.faults: list[Table] = top.get("fault", [])
        self.contexts = (
            Path(source).parent / top["contexts"] if "contexts" in top else Path(contexts)
        )
        self.gpus = [_build(name, index, _H100 | table) for index, table in enumerate(tables)]

    @property
    def devices(self) -> list[SimulatedDevice]:
        return [device for gpu in self.gpus for device in (gpu, *gpu.instances.values())]


def _read(source: str) -> Table:
    if not os.path.isabs(source):
        return {"gpu": [{"count": int(source)}]}
    from admit.util.files import read_toml

    if (table := read_toml(Path(source))) is None:
        presets = ", ".join(sorted(path.stem for path in PRESETS.glob("*.toml")))
        raise ConfigError(
            "there is no such file", f"give a number of GPUs, a TOML file, or one of {presets}"
        )
    return table


def _build(machine: str, index: int, table: Table) -> SimulatedDevice:
    gpu = SimulatedDevice(f"{machine}/{index}", index, table)
    gpu_instance = 0
    for slot, profile in enumerate(table.get("mig", [])):
        if not profile:
            continue
        own = {
            "model": f"{table['model']} MIG {profile}",
            "memory": int(profile.rpartition(".")[2][:-2]) * 1024 * _MIB - 256 * _MIB,
            "reserved": 0,
            "used": table.get("slice_used", 9 * _MIB) * int(profile.partition("g.")[0][-1]),
            "linger": table.get("linger", 0),
            "process": [p for p in table.get("process", []) if p.get("slot") == slot],
        }
        # As on real hardware, the same shape in the same place gets its UUID back.
        instance = SimulatedDevice(f"{machine}/{index}/{slot}/{profile}", index, own, "MIG")
        before = gpu.instances.get(slot - 1)
        shape = profile.partition("c.")[2]
        if before and shape and before.table["model"].endswith(f"c.{shape}"):
            instance.compute_instance = before.compute_instance + 1
        else:
            gpu_instance += 1
        instance.parent, instance.slot, instance.gpu_instance = gpu, slot, gpu_instance
        gpu.instances[slot] = instance
    return gpu


def _checked(table: object, keys: Mapping[str, Callable[[Any], Any]]) -> Table:
    if not isinstance(table, dict):
        raise ConfigError(f"{quoted(table)} should be a table, like [[gpu]]")
    checked = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        if key not in keys:
            raise ConfigError(f"unknown key {quoted(written)}", choose_from(key, keys))
        try:
            checked[key] = keys[key](value)
        except AdmitError as error:
            raise ConfigError(f"{key}: {error.cause}", error.fix) from None
    return checked


def _tables(keys: Mapping[str, Callable[[Any], Any]]) -> Callable[[Any], list[Table]]:
    return _list_of(lambda table: _checked(table, keys))


def _whole(most: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if type(value) is not int or not 0 <= value <= most:
            raise ConfigError(f"{quoted(value)} won't do", f"use a whole number from 0 to {most}")
        return value

    return check


def _list_of(check: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda value: [check(item) for item in (value if type(value) is list else [value])]


def _number_for(choices: Mapping[str, int]) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if (word := str(value).strip().lower()) not in choices:
            raise ConfigError(f"{quoted(value)} is not known", choose_from(word, choices))
        return choices[word]

    return check


def _unit(parser: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        from admit.util import units  # slow to load, and a plain count of GPUs has no need of it

        parsed = getattr(units, parser)(str(value))
        return parsed.bytes_of(0) if isinstance(parsed, units.Size) else parsed

    return parse


def _flag(value: Any) -> bool:
    if type(value) is not bool:
        raise ConfigError(f"{quoted(value)} won't do", "write true or false")
    return value


def _layout(value: Any) -> list[str]:
    profiles = [str(item).strip().lower() for item in value] if type(value) is list else ["?"]
    valid = all(re.fullmatch(r"(([1-7]c\.)?[1-7]g\.[1-9][0-9]{0,3}gb)?", p) for p in profiles)
    if not valid or len(profiles) > MIG_SLOTS:
        raise ConfigError(
            f'write a list of up to {MIG_SLOTS} profiles, like ["3g.40gb", "1g.10gb"]'
        )
    return profiles


_size = _unit("parse_size")
_H100 = {"model": "NVIDIA H100 80GB HBM3", "memory": 81559 * _MIB, "reserved": 479 * _MIB}
_PROCESS_KEYS: dict[str, Callable[[Any], Any]] = {
    "pid": _whole(2**31),
    "memory": _size,
    "lists": lambda value: str(value).upper(),
    "name": str,
    "slot": _whole(MIG_SLOTS - 1),
}
_FAULT_KEYS: dict[str, Callable[[Any], Any]] = {
    "call": str,
    "gpu": _whole(MAX_GPUS),
    "error": _whole(999),
    "delay": _unit("parse_duration"),
    "crash": _flag,
}
_GPU_KEYS: dict[str, Callable[[Any], Any]] = {
    "count": _whole(MAX_GPUS),
    "uuid": str,
    "model": str,
    "memory": _size,
    "reserved": _size,
    "used": _size,
    "utilization": _unit("parse_ratio"),
    "compute_mode": _number_for({"default": 0, "prohibited": 2, "exclusive": 3}),
    "needs_reset": _flag,
    "recovery_action": _whole(7),
    "fabric": _number_for({"none": 0, "waiting": 2, "ready": 3}),
    "persistence": _flag,
    "linger": _unit("parse_duration"),
    "slice_used": _size,
    "remap_failed": _flag,
    "nvlink": _whole(MAX_GPUS),
    "numa": _whole(MAX_GPUS),
    "mig": _layout,
    "process": _tables(_PROCESS_KEYS),
    "gpm": _flag,
    "xids": _list_of(_whole(999)),
    "temperature": _whole(150),
    "fan": _unit("parse_ratio"),
    "codec_utilization": _unit("parse_ratio"),
    "energy": _whole(2**40),
    "throttled": _list_of(_number_for(THROTTLES)),
    "ecc_corrected": _whole(2**32),
    "ecc_uncorrected": _whole(2**32),
    "remapped_rows": _whole(512),
    "remap_pending": _flag,
    "pcie_replays": _whole(2**31),
    "vgpu_licensed": _flag,
}
_MACHINE_KEYS: dict[str, Callable[[Any], Any]] = {
    "machine": str,
    "driver": str,
    "contexts": str,
    "call_log": str,
    "wsl": _flag,
    "system_memory": _size,
    "gpu": _tables(_GPU_KEYS),
    "fault": _tables(_FAULT_KEYS),
}
