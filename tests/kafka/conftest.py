import pytest

from prmonitor.ingest.kafka import brokers, feed, fetcher, patience, reader, source


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    """The same pacing, about ten times as fast."""
    monkeypatch.setattr(reader, "TICK_S", 0.025)
    monkeypatch.setattr(reader, "BUSY_TICK_S", 0.01)
    monkeypatch.setattr(brokers, "SURVEY_EVERY_S", 0.1)
    monkeypatch.setattr(fetcher, "RETRY_AFTER_S", 0.1)
    monkeypatch.setattr(feed, "REGISTRY_RETRY_S", 0.2)
    monkeypatch.setattr(source, "GRACE_S", 0.4)
    monkeypatch.setattr(patience, "PATIENCE_S", 3)
