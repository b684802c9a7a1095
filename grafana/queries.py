"""The PromQL that several panels share.

An exporter may be scraped twice, and a card's series linger under its old index for a while. So
nothing is summed or counted until `max by` has left one series for each host, device or lease.
"""

HOSTS = 'host=~"$host"'
USERS = 'user=~"$user"'
BOTH = f"{HOSTS},{USERS}"
LEASE = "host, uuid, user, name, sweep"
"""The labels that tell one lease on one device from the next."""
STATES = ("free", "kept", "leased", "busy", "drained", "unhealthy")
"""Where two readings of a device disagree, the later state here wins."""
LAST_SEEN = "host:admit_last_seen_timestamp_seconds:max"
HOST_NAMES = f'{{__name__=~"admit_exporter_build_info|{LAST_SEEN}"}}'
"""Series that name every host, the silent ones too."""
NO_REDIS = "can't reach Redis"
_GIB = 2**30
_PRESENT_NAME = "device:admit_device_info:device"


def labelled(expression: str, label: str, text: str) -> str:
    """With this text as a label."""
    return f'label_replace({expression}, "{label}", "{text}", "", "")'


def rewritten(expression: str, label: str, text: str, source: str, pattern: str = "(.*)") -> str:
    """With a label made from another, where that matches. `$1` is the pattern's first group."""
    return f'label_replace({expression}, "{label}", "{text}", "{source}", "{pattern}")'


def present(expression: str) -> str:
    """Without the series whose label `device` is a name that their device no longer has."""
    former = f"admit_device_state unless on (host, uuid, device) {_PRESENT_NAME}"
    former += f" and on (host, uuid) {_PRESENT_NAME}"
    return f"({expression} unless on (host, uuid, device) ({former}))"


def leases(metric: str, selector: str) -> str:
    """A metric of each lease on each of its devices, as of now."""
    return f"max by ({LEASE}, device) {present(f'admit_lease_{metric}{{{selector}}}')}"


def outsiders(selector: str) -> str:
    """1 for each user with no lease of a device that they use. Their memory may be unknown."""
    processes = f"admit_outside_processes{{{selector}}}"
    return f"group by (host, uuid, device, user) {present(processes)}"


def of_device(expression: str, reading: str) -> str:
    """A reading of the device of each series, which must be 1, with that series' labels."""
    return f"({expression} * on (host, uuid) group_left () max by (host, uuid) ({reading}))"


def state_codes(selector: str, by: str = "host, uuid") -> str:
    """The place in STATES of each device's state. The exporter calls a kept device free."""
    kept = labelled(f"admit_device_kept{{{selector}}}", "state", "kept")
    flags = (
        kept if state == "kept" else f'admit_device_state{{{selector},state="{state}"}}'
        for state in STATES
    )
    coded = " or ".join(f"({flag} == 1) * {code}" for code, flag in enumerate(flags))
    return f"max by ({by}) ({coded})"


def devices_in(state: str, selector: str) -> str:
    """1 for each device in this state, where a kept one is not free."""
    return f"group by (host, uuid) ({state_codes(selector)} == {STATES.index(state)})"


def share_room(selector: str) -> str:
    """The largest share of each device that has room for one.

    It is rounded down to whole GiB, so that the figure shown would be granted.
    """
    room = f"min by (host, uuid) (admit_device_share_room_bytes{{{selector}}})"
    return f"({_GIB} * floor({room} / {_GIB}) > 0)"


def host_problems(hosts: str) -> dict[str, str]:
    """For each thing that can be wrong with a host, worst first, the seconds that it has lasted.

    `hosts` is a pattern. The seconds are -1 where they are unknown.
    """
    selector = f'host=~"{hosts}"'

    def down(source: str) -> str:
        chosen = f'{{{selector},source="{source}"}}'
        is_down = f"max by (host) (admit_source_up{chosen}) == 0"
        last = f"max by (host) (admit_source_last_success_timestamp_seconds{chosen})"
        return f"(time() - {last} and {is_down} or ({is_down}) - 1)"

    # A target that has never answered has told no name, so its address stands in.
    unknown = f'up{{job="admit",instance=~"(?:{hosts})(:[0-9]+)?"}} == 0'
    unknown += " unless on (instance) instance:admit_last_seen_timestamp_seconds:max"
    silent = f"time() - {LAST_SEEN}{{{selector}}} unless on (host) admit_exporter_build_info"
    return {
        "exporter is silent": f"max by (host) ({silent})",
        "never answered": f"(max by (host) ({rewritten(unknown, 'host', '$1', 'instance')}) - 1)",
        "driver is dead": down("nvml"),
        "can't read claims": down("claims"),
        NO_REDIS: down("redis"),
    }
