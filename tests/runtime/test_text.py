import pytest

from supervisor_graphs.runtime.text import describe, printable


@pytest.mark.parametrize(
    "message",
    [
        "Incorrect API key provided: sk-proj-SECRETSECRET",
        "header Authorization: Bearer SECRETSECRET",
        "cannot reach postgresql://user:SECRET@SECRET@db/name",
        "GET /v1?api_key=SECRETSECRET&x=1",
        "the token is SECRET-from-env",
    ],
)
def test_an_error_keeps_no_credential(message, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "SECRET-from-env")

    described = describe(ValueError(message))

    assert "SECRET" not in described
    assert described.startswith(f"ValueError: {message[:7]}")


def test_an_error_names_its_root_cause():
    error = RuntimeError("Connection error.")
    error.__cause__ = ExceptionGroup("all failed", [OSError("refused")])

    assert describe(error) == "RuntimeError: Connection error. (OSError: refused)"


def test_terminal_escapes_are_spelt_out():
    assert printable("a\x1b[2J\x9b\rb\r\n\tc\u202e") == "a\\x1b[2J\\x9b\\rb\n\tc\\u202e"
