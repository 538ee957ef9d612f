from pathlib import Path

import pytest

from prmonitor.config.load import read_config
from prmonitor.errors import InputError


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Read text or bytes as the file c.yaml."""
    monkeypatch.chdir(tmp_path)

    def read(source, **options):
        Path("c.yaml").write_bytes(source if isinstance(source, bytes) else source.encode())
        return read_config(Path("c.yaml"), **options)

    return read


@pytest.fixture
def errors(read):
    def errors(source, **options):
        with pytest.raises(InputError) as refusal:
            read(source, **options)
        return str(refusal.value).splitlines()

    return errors
