"""The `supervise` command. Its modules import LangGraph only once a command runs, so that `--help` is quick."""

from supervisor_graphs.cli.app import app


def main() -> None:
    app()
