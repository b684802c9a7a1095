"""The table of leases, which every dashboard has."""

from grafana_foundation_sdk.builders.table import Panel

from grafana.tables import DURATION, RATIO, Column, table


def of_device(leases: str, reading: str) -> str:
    """A reading of each lease's device, with the lease's labels."""
    return f"{leases} * on (host, uuid) group_left () {reading}"


def holders(title: str, selector: str, labels: str, reservations: bool = True) -> Panel:
    def each(metric: str) -> str:
        return f"admit_lease_{metric}{{{selector}}}"

    columns = [
        Column("Held for", f"time() - {each('start_timestamp_seconds')}", DURATION),
        Column("Utilisation", of_device(each("info"), "device:admit_utilization_ratio:max"), RATIO),
        Column("Memory", each("memory_used_bytes"), "bytes", "sum"),
    ]
    if reservations:
        left = f"{each('end_timestamp_seconds')} - time()"
        columns.append(Column("Reservation left", left, DURATION))
    description = (
        "Every lease, once for each of its devices. Utilisation is the whole device's, and memory "
        "the lease's own. A dash is a reading that the card does not give."
    )
    return table(title, description, labels, columns, width=24, height=10)
