import pytest


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """The store's paths start at the working folder, and invented results must never reach the real one."""
    monkeypatch.chdir(tmp_path)
