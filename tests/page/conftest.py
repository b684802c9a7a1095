from exporter.conftest import export

__all__ = ["export"]
