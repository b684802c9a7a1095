"""`admit run --on`, where it is typed.

Each host runs an ordinary `admit run` (`far_job.py`) beneath a relay (`far_end.py`), and asks
before it starts the job. This process lets one do so (`offering.py`), and then stands for the job
(`attachment.py`). Nothing is stored, so all of it ends with the connection.
"""

import contextlib
import os
import signal
import time
from collections.abc import Sequence

from admit.attach.attachment import Attachment, standard_streams
from admit.attach.forwarding import Forward
from admit.attach.offering import Events, Heard, Link, Offering, Signalled
from admit.attach.order import Order
from admit.attach.same_code import SameCode
from admit.attach.signals import Signals
from admit.attach.terminal import UsersTerminal
from admit.attach.wire import BEAT_SECONDS
from admit.batch.hosts.offers import by_prospects
from admit.batch.records.conditions import present_conditions
from admit.batch.records.old_code import tidy_code
from admit.job.command import find_programs, original_environment
from admit.job.environment import afresh, packed, travelling
from admit.job.signals import ENDING_SIGNALS, Interrupted
from admit.machine.machine import Machine
from admit.model.request import Request
from admit.util.files import current_folder, present_umask
from admit.util.ids import new_id
from admit.util.portable_text import portable
from admit.util.text import say_nothing
from admit.util.threads import start_thread

_OF_THE_TERMINAL = "TERM", "COLORTERM", "TERM_PROGRAM"


def run_on(
    machine: Machine,
    request: Request,
    command: Sequence[str],
    addresses: Sequence[str],
    port: int | None,
    live: bool,
) -> int:
    """Run a command on the first of these hosts to have devices. Returns as `run_job` does."""
    folder = current_folder()
    forward, terminal = Forward(port) if port else None, UsersTerminal.find()
    own = afresh(original_environment())
    environment = travelling(own) | {name: own[name] for name in _OF_THE_TERMINAL if name in own}
    order = Order(
        new_id(),
        tuple(map(portable, command)),
        portable(folder),
        present_umask(),
        request,
        packed(environment),
        present_conditions(),
        tuple(map(portable, find_programs(command[:1], environment))),
        standard_streams(),
        len(addresses) > 1,
        machine.say is say_nothing,
        terminal.modes if terminal else (),
        port,
    )
    code = None if live else SameCode.here(machine.settings, folder, command, own)
    tidy_code(machine)
    addresses, events = by_prospects(machine, request, addresses), Events()
    with contextlib.ExitStack() as at_end:
        at_end.callback(Signals(lambda *one: events.put(Signalled(*one))).close)
        offering = Offering(machine, order, code, addresses, events)
        at_end.callback(offering.close)
        start_thread("beat", lambda: _beat(offering))
        link = _wait_for_a_host(offering, events)
        attachment = Attachment(link, order, terminal, events)
        at_end.callback(attachment.close)
        attachment.begin()
        while (status := attachment.status) is None:
            match events.get():
                case Signalled(number, how):
                    attachment.take_signal(number, how)
                case Heard(source, {"port": int(far_port)}) if forward and source.wire:
                    forward.begin(source.wire, far_port)
                case Heard(source, note) if source is link:
                    attachment.take_note(note)
        return status


def _wait_for_a_host(offering: Offering, events: Events) -> Link:
    while True:
        match events.get():
            case Heard(link, note):
                if chosen := offering.take(link, note):
                    return chosen
            case Signalled(signal.SIGTSTP):
                offering.stop(signal.SIGTSTP)
            case Signalled(number) if number in ENDING_SIGNALS:
                raise Interrupted(number)


def _beat(offering: Offering) -> None:
    while True:
        time.sleep(BEAT_SECONDS)
        for link in list(offering.links.values()):
            link.note()


def fill_closed_streams() -> None:
    """Open /dev/null in place of a closed stdin, stdout or stderr, so that no socket takes it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
