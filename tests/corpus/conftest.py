import pytest

from tests.support.commands import run_in_process


@pytest.fixture
def render(capsys):
    """Gives what the command said."""

    def run(*words, status=0):
        ended = run_in_process(["render", *words])
        said = capsys.readouterr().err
        assert ended == status, said
        return said

    return run
