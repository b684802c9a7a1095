"""An invitation that 0.7.3 wrote after a change of password opens whole, and means the same."""

import json
import shutil
from pathlib import Path

from admit.machine.invitations import read_invitations
from admit.settings import Settings
from admit.util import records

STORED = Path(__file__).with_name("1") / "invitation.json"


def test_no_key_is_lost_and_it_outdates_the_earlier_password(tmp_path):
    Path(shutil.copy(STORED, tmp_path / "0123456789ab.invitation")).chmod(0o644)
    (invitation,) = read_invitations(Settings(lasting_dir=tmp_path)).values()
    assert {"format": 1} | records.to_record(invitation) == json.loads(STORED.read_text())
    assert invitation.outdates("redis://admit:first@redis.example:6379/0")
    assert not invitation.outdates("redis://admit:another@redis.example:6379/0")
