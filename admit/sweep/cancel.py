"""`admit cancel --sweep`. Each runner stops its own trials, and hands them back."""

from dataclasses import replace

from admit.machine.machine import Machine
from admit.machine.permissions import require_right_to_end
from admit.sweep.condition import FINISHED
from admit.sweep.state.notice import notice_of, post_notice
from admit.sweep.state.ticket import void_tickets
from admit.sweep.status import find_sweep
from admit.util.text import quoted
from admit.util.users import current_user


def cancel_sweep(machine: Machine, typed: str, force: bool) -> str:
    """Ask each runner of a sweep to stop. Returns a sentence that says what will happen."""
    sweep = find_sweep(machine, typed)
    title = f"sweep {quoted(sweep.name)}"
    require_right_to_end(machine, title, sweep.user, force)
    if sweep.state == FINISHED:
        return f"{title} has finished already"

    if sweep.user == current_user():
        void_tickets(machine.settings, sweep.name)
    notice = notice_of(machine.folder, sweep.user, sweep.name)
    if notice and notice.alive:
        machine.folder.cancel(notice.id)
    elif machine.has_redis:  # even with no runner in sight: one may be cut off, and come back
        from admit.store.sweeps import SweepStore

        SweepStore(machine.connection, sweep.user, sweep.name).cancel(current_user())
        machine.registry.record("cancel", f"sweep {sweep.user}/{sweep.name}")
    elif notice and sweep.user == current_user():
        post_notice(machine.folder, replace(notice, left=True, cancelled=True))
    if hosts := [host.host for host in sweep.hosts if host.active]:
        return f"asked {title} to stop on {', '.join(hosts)}; running it again resumes it"
    return f"{title} is not being run by any machine that can be heard"
