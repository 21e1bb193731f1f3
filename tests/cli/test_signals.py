import os
import signal
import subprocess
import time

import pytest
from helpers import command

from recns.cli.signals import handle_termination_signals


def test_sigterm_leaves_no_copy_of_the_log(tmp_path):
    temporary_directory, log = tmp_path / "temporary", tmp_path / "log.csv"
    temporary_directory.mkdir()
    log.write_text("user_id,item_id\n" + "1,2\n" * 1_000_000, encoding="utf-16")
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen(command("inspect", log), env=environment, stderr=-1) as process:
        while not list(temporary_directory.glob("*/*")):
            assert process.poll() is None
            time.sleep(0.001)
        process.terminate()
        assert b"Traceback" not in process.stderr.read()
    assert (process.returncode, list(temporary_directory.iterdir())) == (143, [])


def test_signal_during_a_finalizer_exits():
    class Signalled:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def run_until_signal():
        Signalled()
        for _ in range(500):
            time.sleep(0.01)

    with pytest.raises(SystemExit, match="143"), handle_termination_signals():
        run_until_signal()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
