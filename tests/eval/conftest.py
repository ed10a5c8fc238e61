import platformdirs
import pytest


@pytest.fixture(autouse=True)
def user_cache(tmp_path, monkeypatch):
    """Stands in for the user's cache folder."""
    folder = tmp_path / "user-cache"
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name, **_: folder / name)
    return folder
