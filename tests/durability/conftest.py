import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """Where an empty database is, once for each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "checkpoints.sqlite")
    return request.getfixturevalue("postgres_server").new_database()
