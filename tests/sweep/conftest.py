import pytest

from .states import Puppet


@pytest.fixture
def puppet(scratch):
    made = []

    def make(redis, host, **options):
        made.append(Puppet(scratch, redis, host, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()
