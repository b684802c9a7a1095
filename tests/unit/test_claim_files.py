import contextlib
import json
import os
from dataclasses import fields, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from admit.claims import claim_file
from admit.claims.folder import ClaimFolder
from admit.model.claim import Claim
from admit.model.policy import Policy
from admit.model.request import Request, parse_request
from admit.planner.plan import plan
from admit.util import records
from support.plain import gpu, holder

ID = "0123456789ab"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([f.name for f in fields(Request)]), inner, max_size=3)
    ),
    max_leaves=5,
)
FIELDS = st.dictionaries(st.sampled_from([f.name for f in fields(Claim)][1:]), JSON, max_size=3)
CLAIMS = st.builds(
    Claim,
    st.just(ID),
    name=st.text(),
    since=st.floats(0, 2**40),
    devices=st.lists(st.text()).map(tuple),
    until=st.none() | st.floats(0, 2**40),
    request=st.builds(
        parse_request, n=st.sampled_from([1, "all", "2-all"]), share=st.sampled_from([None, "5%"])
    ),
)


@pytest.fixture
def folder(tmp_path):
    with contextlib.closing(ClaimFolder(tmp_path / "claims")) as folder:
        folder.open()
        yield folder


@given(CLAIMS, st.text(), st.data())
def test_a_claim_reads_back_and_a_torn_amendment_is_skipped(claim, reason, data):
    first = records.dumps(claim.to_record()).encode() + b"\n"
    amendment = records.dumps({"reason": reason}).encode()
    torn = amendment[: data.draw(st.integers(0, len(amendment) - 1))]
    assert claim_file.parse(first + torn) == claim
    assert claim_file.parse(first + torn + b"\n" + amendment) == replace(claim, reason=reason)


@given(st.binary() | FIELDS.map(lambda f: json.dumps({"format": 1, "id": ID} | f).encode()))
def test_any_file_is_junk_or_a_claim_that_can_be_planned_with(data):
    try:
        claim = claim_file.parse(data)
    except ValueError:
        return
    claim = claim.changed(candidates=(gpu(0).uuid,))
    assert plan([gpu(0)], [claim], Policy(), 0).states.keys() == {gpu(0).uuid}


@given(FIELDS)
def test_a_later_format_holds_its_devices_whatever_else_has_changed(changed):
    record = changed | {"format": 2, "id": ID, "devices": ["GPU-a"], "novelty": {}}
    assert Claim.from_record(record).covers("GPU-a")


def test_a_later_format_that_cannot_be_read_holds_everything():
    claim = Claim.from_record({"format": 2, "id": ID, "devices": {"GPU-a": 1}})
    assert claim.holds_lease
    assert claim.covers("GPU-b")


def test_a_claim_lives_as_long_as_its_lock(folder):
    file = folder.post(claim := holder([gpu(0)]))
    assert file.descriptor >= 100
    assert list(folder.scan().holders) == [claim.id]
    file.close()
    assert folder.scan().dead[claim.id].claim.ended == "died"


def test_a_claims_user_is_its_files_owner(folder):
    with contextlib.closing(folder.post(holder([gpu(0)], user="someone-else"))):
        assert folder.scan().held[0].user != "someone-else"


def test_the_folder_is_open_to_all_whatever_the_umask(tmp_path):
    umask = os.umask(0o077)
    try:
        with contextlib.closing(ClaimFolder(tmp_path / "claims")) as folder:
            folder.open()
            file = folder.post(holder([gpu(0)]))
    finally:
        os.umask(umask)
    file.close()
    assert os.stat(folder.path).st_mode & 0o7777 == 0o1777
    assert os.stat(file.path).st_mode & 0o777 == 0o644
