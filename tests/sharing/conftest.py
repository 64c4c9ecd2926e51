import pytest

from kernelstudy.cli.main import main


@pytest.fixture
def command(capsys):
    """The command line in this process: its status, and all that it printed."""

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return call
