import pytest


@pytest.fixture(autouse=True)
def guardians_lock_in_the_tests_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
