"""A card's sensors and counters, in base units. This module runs in the exporter's helper only."""

import math
from collections.abc import Mapping
from typing import Any

import pynvml

from admit.gpu.nvml import Handle, ask_gently
from admit.model.faults import THROTTLES

Values = dict[str, float]
"""By name, or by `name:variant`. What the card does not report is left out."""

_CLOCKS = {"graphics": 0, "sm": 1, "memory": 2, "video": 3}
_ALL_LINKS = 0xFFFFFFFF
# By name: the field with its scope, and the factor to base units.
_FIELDS = {
    "memory_temperature_celsius": ((82, 0), 1),
    "nvlink_bytes_total:transmit": ((138, _ALL_LINKS), 1024),
    "nvlink_bytes_total:receive": ((139, _ALL_LINKS), 1024),
    "recovery_action": ((230, 0), 1),
}
# By name: the call, its further arguments, and the factor to base units.
_CALLS: dict[str, tuple[str, tuple[int, ...], float]] = {
    "fan_speed_ratio": ("FanSpeed", (), 0.01),
    "power_watts": ("PowerUsage", (), 0.001),
    "power_limit_watts": ("EnforcedPowerLimit", (), 0.001),
    "energy_joules_total": ("TotalEnergyConsumption", (), 0.001),
    "ecc_errors_total:corrected": ("TotalEccErrors", (0, pynvml.NVML_VOLATILE_ECC), 1),
    "ecc_errors_total:uncorrected": ("TotalEccErrors", (1, pynvml.NVML_VOLATILE_ECC), 1),
    "pcie_replays_total": ("PcieReplayCounter", (), 1),
    "pcie_link_generation": ("CurrPcieLinkGeneration", (), 1),
    "pcie_link_width": ("CurrPcieLinkWidth", (), 1),
    "minor_number": ("MinorNumber", (), 1),
} | {f"clock_hertz:{name}": ("ClockInfo", (clock,), 1e6) for name, clock in _CLOCKS.items()}
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_SLOWEST_STATE = 15


def read_telemetry(gpu: Handle, known: Mapping[str, float]) -> Values:
    """Add to what is `known` already."""
    values: dict[str, float | None] = {**known, **_fields(gpu), **_rates(gpu), **_health(gpu)}
    for name, (call, arguments, factor) in _CALLS.items():
        values[name] = _scaled(_get(call, gpu, *arguments), factor)
    for counter, direction in enumerate(("transmit", "receive")):
        # Each of these calls measures for 20 ms, so the interval's mean is better where it is had.
        if (name := f"pcie_throughput_bytes_per_second:{direction}") not in known:
            values[name] = _scaled(_get("PcieThroughput", gpu, counter), 1024)
    temperature = _get("TemperatureV", gpu, 0)
    values["temperature_celsius"] = (
        _get("Temperature", gpu, 0) if temperature is None else temperature
    )
    if (state := _get("PerformanceState", gpu)) is not None and state <= _SLOWEST_STATE:
        values["performance_state"] = state
    if not values.get("memory_temperature_celsius"):  # a card with no such sensor may say zero
        values["memory_temperature_celsius"] = None
    return {name: v for name, v in values.items() if v is not None and math.isfinite(v)}


def number_in(value: Any, value_type: int) -> float | None:
    """The member of an `nvmlValue_t` that its type names."""
    member = _VALUE_MEMBERS[value_type] if value_type < len(_VALUE_MEMBERS) else ""
    return getattr(value, member, None)


def _fields(gpu: Handle) -> dict[str, float | None]:
    answers = _get("FieldValues", gpu, [field for field, _ in _FIELDS.values()]) or ()
    return {
        name: _scaled(number_in(answer.value, answer.valueType), factor)
        for (name, (_, factor)), answer in zip(_FIELDS.items(), answers, strict=False)
        if answer.nvmlReturn == pynvml.NVML_SUCCESS
    }


def _rates(gpu: Handle) -> Values:
    values: Values = {}
    if rates := _get("UtilizationRates", gpu):
        values["memory_utilization_ratio"] = rates.memory / 100
    for codec in ("Encoder", "Decoder"):
        if rate := _get(f"{codec}Utilization", gpu):
            values[f"{codec.lower()}_utilization_ratio"] = rate[0] / 100
    return values


def _health(gpu: Handle) -> Values:
    values: Values = {}
    if (reasons := _get("CurrentClocksEventReasons", gpu)) is None:
        reasons = _get("CurrentClocksThrottleReasons", gpu)
    if reasons is not None:
        values["throttle_reasons"] = reasons
        values |= {f"throttled:{name}": int(bool(reasons & bit)) for name, bit in THROTTLES.items()}
    if rows := _get("RemappedRows", gpu):
        values["remapped_rows:correctable"], values["remapped_rows:uncorrectable"] = rows[:2]
        values["row_remap_pending"], values["row_remap_failed"] = rows[2:]
    if (grid := _get("GridLicensableFeatures", gpu)) and grid.isGridLicenseSupported:
        features = grid.gridLicensableFeatures[: grid.licensableFeaturesCount]
        values["vgpu_licensed"] = int(any(f.featureEnabled and f.featureState for f in features))
    return values


def _get(what: str, gpu: Handle, *arguments: object) -> Any:
    return ask_gently(f"nvmlDeviceGet{what}", gpu, *arguments)


def _scaled(number: float | None, factor: float) -> float | None:
    return None if number is None else round(number * factor, 6)
