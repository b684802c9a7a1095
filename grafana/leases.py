"""The table of leases, which every dashboard has."""

from grafana_foundation_sdk.builders.table import Panel

from grafana.queries import leases, of_device
from grafana.tables import DURATION, RATIO, Column, table


def holders(title: str, selector: str, labels: str, empty: str, reservations: bool = True) -> Panel:
    utilisation = of_device(leases("info", selector), "device:admit_utilization_ratio:max")
    columns = [
        Column("Held for", f"time() - {leases('start_timestamp_seconds', selector)}", DURATION),
        Column("Utilisation", utilisation, RATIO),
        Column("Memory", leases("memory_used_bytes", selector), "bytes", "sum"),
    ]
    if reservations:
        left = f"{leases('end_timestamp_seconds', selector)} - time()"
        columns.append(Column("Reservation left", left, DURATION))
    description = (
        "Every lease, once for each of its devices. Utilisation is the whole device's, and memory "
        "the lease's own. A dash is a reading that the card does not give."
    )
    return table(title, description, labels, columns, empty=empty, width=24, height=10)
