import pytest
from typer.testing import CliRunner

from supervisor_graphs.cli.app import app


@pytest.mark.parametrize(
    "command", ["run t --docs", "demo --out", "resume", "verify", "review --facts f --junit", "review --rerun"]
)
def test_an_empty_path_does_not_mean_the_working_directory(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    shown = CliRunner().invoke(app, [*command.split(), ""])

    assert shown.exit_code == 2 and "the path is empty" in shown.stderr
