"""What Slurm's options ask for, in GPUs, tasks and the rest of a request. These are pure."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from admit.batch.slurm.options import Options, whole_number
from admit.batch.slurm.times import parse_time
from admit.errors import BadRequest
from admit.model.job import JobRecord
from admit.model.request import parse_request
from admit.util.parsing import named
from admit.util.text import quoted

GPU_OPTIONS = "gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "tres-per-task"
_CARD_SIZE = r"vram|vrampergpu|gpu_?mem|gmem"
"""What sites call the resource that stands for a card's memory."""
_MODEL = (
    r"(nvidia.?|tesla.?|quadro.?|geforce.?)?((a(10|16|30|40|100|800|[2456][05]00)|g?h(20|[128]00)"
    r"|g?b[123]00|l40?|[vp]100|p40|t4|k80)s?([-_].*)?|(rtx|gtx|titan).*|[1-5]0[6-9]0.?(ti)?)"
)
"""The features that name a card. Any other feature is a site's own word."""
_FEATURE_OF_SIZE = r"(?:gpu|vram|gmem)[-_:]?(?:mem[-_:]?)?([1-9][0-9]{1,2})(?:gb?)?"
_DIRECTIVE_FOR = {"time_limit": "--time", "name": "--job-name", "project": "--account"}


class Gpus(NamedTuple):
    number: int | None
    """None if no option says."""
    models: tuple[str, ...]
    size: str | None
    unused: tuple[str, ...]
    """The other resources and features that were asked for, as options."""


def gpus_in(options: Options) -> Gpus:
    counts: dict[str, int] = {}
    models, size, unused = list[str](), None, list[str]()
    for option in filter(options.__contains__, GPU_OPTIONS):
        for name, *terms in _resources(option, options[option]):
            if name == "gpu":
                has_count = terms and re.fullmatch("[0-9]{1,9}", terms[-1])
                counts[option] = counts.get(option, 0) + (int(terms.pop()) if has_count else 1)
                models += map(_as_a_model, terms[:1])
            elif terms and re.fullmatch(_CARD_SIZE, name):
                size = terms[-1]
            elif name != "none":
                unused.append(f"--{option}={name}")
    if len(set(models)) > 1:
        raise BadRequest(f"it asks for GPUs of {' and of '.join(models)}", "ask for one model")
    of_features = _features(options.get("constraint", ""))
    for option in {"gpus-per-task", "tres-per-task"} & counts.keys():
        counts[option] *= _tasks_named(options) or 1
    return Gpus(
        max(counts.values(), default=None),
        tuple(models[:1]) or of_features.models,
        size or of_features.size,
        (*unused, *of_features.unused),
    )


def tasks_in(options: Options) -> int | None:
    """How many times `srun` would start its command. None if no option says."""
    if tasks := _tasks_named(options):
        return tasks
    if each := whole_number(options, "ntasks-per-gpu"):
        return each * (gpus_in(options).number or 1)
    if "gpus-per-task" in options:
        for_one = gpus_in({"gpus": options["gpus-per-task"]}).number or 1
        return max((gpus_in(options).number or 0) // for_one, 1)
    return None


def require_one_node(options: Options) -> None:
    if (nodes := whole_number(options, "nodes") or 1) > 1:
        raise BadRequest(
            f"it asks for {nodes} nodes, and a job runs on one",
            "write --nodes=1, and ask for all its GPUs there",
        )


def request_in(directives: Options) -> dict[str, object]:
    """The request options that some directives stand for, as `parse_request` takes them."""
    gpus, nice = gpus_in(directives), directives.get("nice", "0")
    slices = (re.search(r"[0-9]g\.[0-9]+gb", model) for model in gpus.models)
    mig = next((found[0] for found in slices if found), None)
    asked = {
        "n": "all" if gpus.number is None and directives.get("exclusive") == "" else gpus.number,
        "model": None if mig else ",".join(gpus.models) or None,
        "mig": mig,
        "min_mem": gpus.size,
        "time_limit": named("--time", parse_time, directives.get("time", "0")),
        "name": directives.get("job-name") or None,
        "project": directives.get("account") or None,
        "priority": "low" if re.fullmatch(r"|\+?0*[1-9][0-9]*", nice) else None,
    }
    return {option: value for option, value in asked.items() if value is not None}


def asking_for(job: JobRecord, asked: Mapping[str, object]) -> JobRecord:
    """The job with these request options. None stands for an option's default."""
    if "n" in asked:
        job, asked = replace(job, needs_gpu=asked["n"] != 0), {**asked, "n": asked["n"] or None}
    parsed = parse_request(lambda option: _DIRECTIVE_FOR.get(option, "its GPUs"), **asked)
    return replace(job, request=job.request.with_options(asked, parsed))


def _tasks_named(options: Options) -> int | None:
    return whole_number(options, "ntasks") or whole_number(options, "ntasks-per-node")


def _resources(option: str, value: str) -> Iterator[list[str]]:
    """Each one's name, followed by its type and its count where those are given."""
    for item in value.lower().replace(" ", "").split(","):
        terms = re.split("[:=]", re.sub("^gres[/:]", "", item))
        if not all(terms) or (option.startswith("gpus") and not terms[-1].isdecimal()):
            example = "--gres=gpu:2 or --gpus=a100:2"
            raise BadRequest(f"--{option}: {quoted(value)} has no count", f"write {example}")
        yield ["gpu", *terms] if option.startswith("gpus") else terms


def _features(constraint: str) -> Gpus:
    """What a constraint says of the cards. `a100|h100` allows either, and `a100&ib` needs both."""
    models, size, unused = tuple[str, ...](), None, list[str]()
    for term in filter(None, re.split("[&,]", re.sub(r"[][() ]|\*1\b", "", constraint.lower()))):
        choices = [re.sub("^gpu[-_:]?(sku:|model:)?", "", word) for word in term.split("|")]
        sizes = [re.fullmatch(_FEATURE_OF_SIZE, word) for word in term.split("|")]
        if all(sizes):
            size = f"{min(int(found[1]) for found in sizes if found)}G"
        elif all(re.fullmatch(_MODEL, choice) for choice in choices) and not models:
            models = tuple(map(_as_a_model, choices))
        else:
            unused.append(f"--constraint={term}")
    return Gpus(None, models, size, tuple(unused))


def _as_a_model(word: str) -> str:
    """A site's name for a card, less the maker's and the brand's, which a driver may leave out."""
    return re.sub(r"^((nvidia|tesla|geforce|quadro)[-_]?)+(?=.)", "", word)
