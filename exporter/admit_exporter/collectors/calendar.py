"""This host's bookings and maintenance windows, and its owners."""

from admit.model.claim import DRAIN, RESERVATION
from admit.util.device_labels import in_ranges
from admit_exporter.collectors.base import Collector, labelled
from admit_exporter.sources.claims import ClaimsReading

MOST_BOOKINGS = 50
MOST_OWNERS = 50
_HELP = {
    "admit_bookings": "Bookings and maintenance windows that have not ended.",
    "admit_booking_start_timestamp_seconds": "When the booking or window begins.",
    "admit_booking_end_timestamp_seconds": "When the booking or window ends.",
    "admit_booking_blocking_leases": "Leases that may be on its devices once it has begun.",
    "admit_device_booked_timestamp_seconds": "When the device's next booking or window begins.",
    "admit_host_owner_info": "A user or group that owns the host, and what guests may run.",
}


class CalendarCollector(Collector):
    def __init__(self, host: str, reading: ClaimsReading) -> None:
        super().__init__(host, _HELP)
        for kind in (RESERVATION, DRAIN):
            count = sum(booking.kind == kind for booking in reading.bookings)
            self.add("admit_bookings", count, {}, kind=kind)
        for booking in reading.bookings[:MOST_BOOKINGS]:
            labels = labelled(
                booking=booking.id,
                kind=booking.kind,
                user=booking.user,
                name=booking.name,
                devices=in_ranges(booking.devices) if booking.devices else "all",
            )
            self.add("admit_booking_start_timestamp_seconds", booking.begins_at, labels)
            self.add("admit_booking_end_timestamp_seconds", booking.until, labels)
            self.add("admit_booking_blocking_leases", len(booking.blocked_by), labels)
        for occupancy in reading.devices:
            labels = labelled(uuid=occupancy.device.uuid, device=occupancy.device.label)
            self.add("admit_device_booked_timestamp_seconds", occupancy.booked_from, labels)
        for owner in reading.policy.owners[:MOST_OWNERS]:
            labels = labelled(owner=owner, guests=reading.policy.guests)
            self.add("admit_host_owner_info", 1, labels)
