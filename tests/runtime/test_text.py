import pytest

from supervisor_graphs.runtime.text import describe, printable


@pytest.mark.parametrize(
    "message",
    [
        "Incorrect API key provided: sk-proj-SECRETSECRET",
        "header Authorization: Bearer SECRETSECRET",
        "cannot reach postgresql://user:SECRET@SECRET@db/name",
        "GET /v1?api_key=SECRETSECRET&x=1",
        "cannot build Client(api_key='SECRETSECRET')",
        'the body was {"access_token": "SECRETSECRET"}',
        "headers were {'x-api-key': 'SECRETSECRET'}",
        "headers were {'Authorization': 'Basic SECRETSECRET'}",
        "refused Client(token='SECRETSECRETSECRET')",
        "refused with password: SECRETSECRET",
        "cannot clone https://SECRETSECRET@example.com/a.git",
        "GET /v1?sv=1&sig=SECRETSECRET",
        "the token is SECRET-from-env",
    ],
)
def test_an_error_keeps_no_credential(message, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "SECRET-from-env")

    described = describe(ValueError(message))

    assert "SECRET" not in described
    assert described.startswith(f"ValueError: {message[:7]}")


def test_a_secret_is_found_however_it_is_padded_or_broken():
    secrets = ["SECRET-one", " SECRET-one-longer\n", "SECRET-two\nSECRET-three"]

    assert describe(ValueError(repr(secrets)), secrets).count("[redacted]") == 4
    assert "longer" not in describe(ValueError(repr(secrets)), secrets)


@pytest.mark.parametrize(
    "message", ["in sorted(rows, key=len)", "Unexpected token: identifier", "max_tokens: 100000000", "ssh://git@host/a"]
)
def test_what_is_no_credential_stays(message):
    assert describe(ValueError(message)) == f"ValueError: {message}"


def test_an_error_that_cannot_be_printed_is_still_named():
    class BrokenError(Exception):
        def __str__(self):
            return self.missing

    assert describe(BrokenError()) == "BrokenError"


def test_an_error_names_its_root_cause():
    error = RuntimeError("Connection error.")
    error.__cause__ = ExceptionGroup("all failed", [OSError("refused")])

    assert describe(error) == "RuntimeError: Connection error. (OSError: refused)"


def test_terminal_escapes_are_spelt_out():
    assert printable("a\x1b[2J\x9b\rb\r\n\tc\u202e") == "a\\x1b[2J\\x9b\\rb\n\tc\\u202e"
