"""What someone asks for, and how it is read from flags or keywords."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from admit.errors import BadRequest
from admit.util.data import Frozen
from admit.util.parsing import named, one_of, parse_label, parse_limit
from admit.util.text import choose_from, quoted
from admit.util.units import Size, parse_duration, parse_ratio, parse_size

MAX_DEVICES = 1024
ORDERS = ("topology", "first", "memory", "random")
PRIORITIES = ("low", "normal", "high")
ID_FORMS = ("auto", "index", "uuid")

DeviceList = str | int | Iterable[str | int]


class Request(Frozen):
    """The options of `admit run`, checked. Sizes are in bytes, and times in seconds."""

    fewest: int | None = 1
    """None for `-n all`."""
    most: int | None = 1
    """None for as many as there are."""
    devices: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    model: str | None = None
    min_mem: int | None = None
    mig: str | None = None
    share: Size | None = None
    max_used: Size | None = None
    max_util: float | None = None
    order: str = "topology"
    priority: str = "normal"
    max_wait: float | None = None
    fallback: str | None = None
    ids: str = "auto"
    name: str = ""
    time_limit: float | None = None
    idle_timeout: float | None = None
    kill_after: float = 30.0
    preemptible: bool = False
    no_nest: bool = False
    project: str = ""
    """What its hours are for, in reports. It plays no part in the queue."""

    def with_options(self, options: Iterable[str], source: "Request") -> "Request":
        """This request, with these options as another has them."""
        fields = [
            f for option in options for f in (("fewest", "most") if option == "n" else [option])
        ]
        return replace(self, **{field: getattr(source, field) for field in fields})

    def wants(self) -> str:
        """The request in a few words, as in `1-4 GPUs`."""
        noun = "MIG instance" if self.mig else "GPU"
        if self.share:
            return f"{self.share} of {'a' if self.most == 1 else 'each'} {noun}"
        if self.fewest is None:
            return f"every {noun}"
        if self.fewest == self.most:
            return f"{self.most} {noun}{'s' * (self.most != 1)}"
        return f"{self.fewest}{f'-{self.most}' if self.most else ' or more'} {noun}s"


def parse_request(spell: Callable[[str], str] = str, /, **options: Any) -> Request:
    """Check options as the library names them. `spell` gives an option's name for messages."""
    values: dict[str, Any] = {}
    for option, value in options.items():
        if option not in _PARSERS:
            raise BadRequest(f"unknown option {quoted(option)}", f"{choose_from(option, _PARSERS)}")
        if value is not None:
            values[option] = named(spell(option), _PARSERS[option], value)
    values["fewest"], values["most"] = values.pop("n", (1, 1))
    return Request(**values)


def parse_count(value: int | str) -> tuple[int | None, int | None]:
    """The fewest and the most devices, from `2`, `1-4`, `all` or `1-all`."""
    text = str(value).strip().lower()
    if text == "all":
        return None, None
    if match := re.fullmatch(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}|all))?", text):
        fewest = int(match[1])
        most = None if match[2] == "all" else int(match[2] or fewest)
        if 1 <= fewest <= (MAX_DEVICES if most is None else most) <= MAX_DEVICES:
            return fewest, most
    raise BadRequest(
        f"{quoted(value)} is not a count from 1 to {MAX_DEVICES}", "write 2, 1-4, all or 1-all"
    )


def parse_device_list(value: DeviceList) -> tuple[str, ...]:
    """Indices (`3`), MIG slots (`3:1`) and UUIDs or their beginnings, with ranges spelled out."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    names: dict[str, None] = {}
    for item in items:
        for word in re.findall(r"[^\s,]+", re.sub(r" ?- ?", "-", " ".join(str(item).split()))):
            names.update(dict.fromkeys(_device_names(word)))
            if len(names) > MAX_DEVICES:
                raise BadRequest(f"that is more than {MAX_DEVICES} devices", "name fewer")
    return tuple(names)


def _device_names(word: str) -> Iterable[str]:
    if match := re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", word):
        if indices := range(int(match[1]), int(match[2] or match[1]) + 1):
            return map(str, indices)
    elif match := re.fullmatch(r"([0-9]{1,4}):([0-9]{1,4})", word):
        return [f"{int(match[1])}:{int(match[2])}"]
    elif re.fullmatch(r"(GPU|MIG)-[\w/-]{1,80}", word, re.IGNORECASE | re.ASCII):
        return [word[:4].upper() + word[4:].lower()]
    raise BadRequest(
        f"{quoted(word)} is not a device", "write indices like 0,2-3, or UUIDs from `nvidia-smi -L`"
    )


def parse_candidates(value: DeviceList) -> tuple[str, ...]:
    if not (names := parse_device_list(value)):
        raise BadRequest("the list is empty", "name some devices, or leave it out to allow all")
    return names


def parse_project(value: object) -> str:
    """Any text, less the byte-order mark and the spaces that would split a report's row in two."""
    if "\0" in str(value):  # no variable can hold it
        raise BadRequest(f"{quoted(value)} is not a name", "take the null character out")
    return parse_label(" ".join(str(value).replace("\ufeff", "").split()))


def _mig_profile(value: object) -> str:
    word = str(value).strip().lower()
    if not re.fullmatch(r"any|([0-9]c\.)?[0-9]g\.[0-9]{1,4}gb([+-][a-z.]{1,10})?", word):
        raise BadRequest(f"{quoted(value)} is not a MIG profile", "write any, or one like 1g.10gb")
    return word


def _card_size(value: str | float) -> int:
    size = parse_size(value)
    if size.relative:
        raise BadRequest(f"{quoted(value)} is not the size of a card", "write one like 40G")
    return int(size.amount)


def _share(value: str | float) -> Size:
    if not (size := parse_size(value)).amount:
        raise BadRequest("a share of nothing can't run", "give the memory the job needs, like 10G")
    return size


def _true_or_false(value: object) -> bool:
    return one_of("true", "false")(bool(value) if isinstance(value, int) else value) == "true"


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "n": parse_count,
    "devices": parse_candidates,
    "exclude": parse_device_list,
    "model": parse_label,
    "min_mem": _card_size,
    "mig": _mig_profile,
    "share": _share,
    "max_used": parse_size,
    "max_util": parse_ratio,
    "order": one_of(*ORDERS),
    "priority": one_of(*PRIORITIES),
    "max_wait": parse_duration,
    "fallback": one_of("cpu"),
    "ids": one_of(*ID_FORMS),
    "name": parse_label,
    "time_limit": parse_limit,
    "idle_timeout": parse_limit,
    "kill_after": parse_duration,
    "preemptible": _true_or_false,
    "no_nest": _true_or_false,
    "project": parse_project,
}
OPTIONS = tuple(_PARSERS)
"""The request options, as the library names them."""
