"""Trying a Redis URL by taking a lease through it."""

import contextlib

import pytest

from admit import StoreError
from admit.errors import StoreDown
from admit.store.connection import Connection
from admit.store.leases import Leases
from support.plain import gpu, holder


def takes_a_lease(url):
    with contextlib.closing(Connection(url, "default")) as connection:
        return Leases(connection).commit(holder([gpu(0)]), [0])


def refusal(url):
    with pytest.raises(StoreError) as raised:
        takes_a_lease(url)
    assert not isinstance(raised.value, StoreDown)
    assert "hunter2" not in str(raised.value)
    return str(raised.value)
