"""Checking the claim folder."""

import os
import stat

from admit.admission.eligibility import missed_pool
from admit.machine.machine import Machine
from admit.manage.doctor.findings import OK, PROBLEM, WARNING, Findings
from admit.model.claim import Claim
from admit.util.ids import new_id
from admit.util.mounts import mount_of
from admit.util.users import current_user

_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "fuse.sshfs", "9p")


def check_folder(machine: Machine) -> Findings:
    folder = machine.folder
    trial = Claim(new_id(), user=current_user())
    bell, file = folder.new_bell(trial.id), None
    try:
        file = folder.post(trial)
        locks_work = folder.check_waiter(trial) is not None
    finally:
        bell.remove()
        bell.close()
        if file:
            file.withdraw()
    if not locks_work:
        yield PROBLEM, f"locks don't work in {folder.path}; set lock_dir to a local folder"
        return
    yield OK, f"{folder.path} is writable, and locks work there"
    if stat.S_IMODE(os.stat(folder.path).st_mode) & 0o1777 != 0o1777:
        yield WARNING, f"it is not open to all users, and sticky; run `chmod 1777 {folder.path}`"
    if (kind := mount_of(folder.path).kind).startswith(_NETWORK_FILE_SYSTEMS):
        yield WARNING, f"it is on {kind}, where locks are slow and fragile; use a local folder"
    scan = folder.scan()
    if warning := missed_pool(machine, scan.held + scan.waiters):
        yield WARNING, warning
