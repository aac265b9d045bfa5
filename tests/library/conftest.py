import shlex

import pytest

from discclass.cli import run


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    """Run a command in an empty directory, check its exit status, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run_line(line, status=0):
        capsys.readouterr()
        actual_status = run(shlex.split(line))
        out, err = capsys.readouterr()
        assert actual_status == status and "internal error" not in err, err
        return out + err

    return run_line
