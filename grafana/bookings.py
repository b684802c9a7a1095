"""Fleet's panels on the lab's calendar: bookings, maintenance windows, and hosts with owners."""

from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Panel

from grafana.queries import BOTH, HOSTS, labelled
from grafana.tables import MOMENT, Column, table


def bookings() -> Builder[Panel]:
    def of_each(metric: str) -> str:
        """A maintenance window concerns everyone, whoever the chosen user is."""
        name = f"admit_booking_{metric}"
        windows = labelled(f'{name}{{{HOSTS},kind="drain"}}', "kind", "maintenance")
        booked = labelled(f'{name}{{{BOTH},kind!="drain"}}', "kind", "booking")
        return f"({windows} or {booked})"

    return table(
        "Bookings and maintenance",
        "The next 50 of each host, with those that have begun. In the way are the leases that may "
        "still be on the devices at the beginning, or still are; `admit status` names them.",
        "host kind user name devices",
        [
            Column("Begins", f"1000 * {of_each('start_timestamp_seconds')}", MOMENT),
            Column("Ends", f"1000 * {of_each('end_timestamp_seconds')}", MOMENT),
            Column("In the way", of_each("blocking_leases"), red_from=1),
        ],
        empty="Nothing is booked, and no maintenance is planned.",
        unseen="booking",
        smallest_first=["Begins"],
        width=17,
    )


def owners() -> Builder[Panel]:
    return table(
        "Hosts with owners",
        "An owner is a user, or a Unix group as @name. Everyone else is a guest, and may run "
        "preemptible work there, or none.",
        "host owner guests",
        empty="Every host is everyone's.",
        rows=f"admit_host_owner_info{{{HOSTS}}}",
        width=7,
    )
