import pytest

from exporter.harness import Exporter


@pytest.fixture
def export(make_host):
    """Starts exporters. Their hosts end them, after this has checked that none met a bug."""
    started = []

    def start(host, *flags, **options):
        started.append(Exporter(host, *flags, **options))
        return started[-1]

    yield start
    for exporter in started:
        assert "Traceback" not in exporter.process.err
