"""The scripts run under the shipped ACL, and a test fails if that refuses them anything."""

import pytest

from admit.store.connection import Connection
from admit.store.leases import Leases
from admit.store.registry import Registry
from support.acl import denials, redis_under_shipped_acl


@pytest.fixture
def redis(make_redis):
    server = redis_under_shipped_acl(make_redis)
    yield server
    assert denials(server) == set()


@pytest.fixture
def leases(redis):
    return Leases(Connection(redis.url, "default"))


@pytest.fixture
def registry(leases):
    return Registry(leases.connection)
