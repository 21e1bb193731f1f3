"""Writers are killed at every step, and disks fill: a reader still finds whole files."""

import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from recns import RecnsError, io
from recns.online import model_files

NAMES = "a.npy", "b.npy", "c.parquet"
KILL_SCRIPT = """
import os, signal, sys
sys.path.insert(0, sys.argv[1])
import test_atomic

def kill_at(step):
    def count(event, arguments):
        nonlocal step
        if event == "open" or event.startswith(("os.", "shutil.", "fcntl.")):
            step -= 1
            if step == -1:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(count)

for line in sys.stdin:
    action, directory, step = line.rstrip().split("\\t")
    if not os.fork():
        kill_at(int(step))
        getattr(test_atomic, action)(test_atomic.Path(directory), "new")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def save(directory, text):
    with (
        model_files.lock_model(directory / "m"),
        io.replace_atomically(directory / "m", private=True) as temporary_path,
    ):
        temporary_path.write_text(text)
        model_files.keep_previous(directory / "m")


def export(directory, text, names=NAMES):
    with io.replace_directory_atomically(directory) as temporary_path:
        for name in names:
            with io.replace_atomically(temporary_path / name) as file:
                file.write_text(text)


def roll_back_model(directory, _):
    model_files.roll_back(directory / "m")


def read_files(directory, *names):
    return tuple(
        (directory / name).read_text() if (directory / name).exists() else "" for name in names
    )


def list_names(directory):
    return {file.name for file in directory.iterdir()}


def get_mode(file):
    return file.stat().st_mode & 0o777


@pytest.fixture(scope="module")
def kill_process():
    arguments = [sys.executable, "-c", KILL_SCRIPT, Path(__file__).parent]
    with subprocess.Popen(arguments, stdin=-1, stdout=-1, text=True, bufsize=1) as process:
        yield process


@pytest.fixture
def iterate_kills(kill_process, tmp_path, monkeypatch):
    """Yield one directory per system call of an action, after a SIGKILL at that call."""
    monkeypatch.setattr(io.temporary_directories, "LOCK_GRACE_SECONDS", -1)

    def iterate_directories(action, prepare):
        for step in itertools.count():
            directory = io.create_directory(tmp_path / str(step))
            prepare(directory)
            print(action.__name__, directory, step, sep="\t", file=kill_process.stdin)
            status = int(kill_process.stdout.readline())
            assert status in (0, -9)
            yield directory
            if status == 0:
                return

    return iterate_directories


def save_two_versions(directory):
    save(directory, "older")
    save(directory, "old")


@pytest.mark.parametrize(
    ("action", "states"),
    [
        (save, {("old", "older"), ("old", "old"), ("new", "old")}),
        (roll_back_model, {("old", "older"), ("older", ""), ("older", "old")}),
    ],
)
def test_kill_leaves_a_complete_model_and_no_temporary_files(iterate_kills, action, states):
    seen = set()
    for directory in iterate_kills(action, save_two_versions):
        seen.add(read_files(directory, "m", "m.previous"))
        save(directory, "next")
        assert list_names(directory) - {".m.lock"} == {"m", "m.previous"}
    assert seen == states


def test_a_killed_export_is_all_old_or_all_new(iterate_kills):
    def prepare(directory):
        export(directory, "old", NAMES[:2])
        (directory / "notes").write_text("mine")

    seen = set()
    for directory in iterate_kills(export, prepare):
        state = read_files(directory, *NAMES, "notes")
        seen.add(state)
        with io.replace_atomically(directory / "other"):
            pass
        assert read_files(directory, *NAMES, "notes") == state
        assert list_names(directory) == {*itertools.compress(NAMES, state), "notes", "other"}
        assert not any(file.is_symlink() for file in directory.iterdir())
    assert seen == {("old", "old", "", "mine"), ("new", "new", "new", "mine")}


def test_a_full_disk_at_any_rename_leaves_one_export(tmp_path, monkeypatch):
    replace, seen = os.replace, set()
    for failing in range(12):
        export(tmp_path, "old")
        calls = itertools.count()

        def fail_once(*paths, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "a library's own words")
            replace(*paths)

        with monkeypatch.context() as patched:
            patched.setattr(os, "replace", fail_once)
            try:
                export(tmp_path, "new")
            except RecnsError as error:
                seen.add(str(error).split(": ")[1].split(".")[0])
        assert len(set(read_files(tmp_path, *NAMES))) == 1
    assert seen == {"No space left on device"}
    assert list_names(tmp_path) == set(NAMES)


@pytest.mark.parametrize("action", [save, export])
def test_a_size_limit_is_named(tmp_path, action):
    resource = pytest.importorskip("resource")
    action(tmp_path, "old")
    before, limits = list_names(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(RecnsError, match="File too large"):
            action(tmp_path, "new" * 1000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list_names(tmp_path) == before
    assert set(read_files(tmp_path, *before - {".m.lock"})) == {"old"}


def test_an_export_to_a_disk_without_links(tmp_path, monkeypatch):
    def raise_permission_error(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "symlink", raise_permission_error)
    export(tmp_path, "old")
    export(tmp_path, "new")
    assert read_files(tmp_path, *list_names(tmp_path)) == ("new",) * 3


def test_cleanup_keeps_a_locked_directory(tmp_path):
    with io.replace_atomically(tmp_path / "slow") as temporary_path:
        temporary_path.write_text("slow")
        save(tmp_path, "quick")
    assert read_files(tmp_path, "slow", "m") == ("slow", "quick")


def test_modes(tmp_path):
    (tmp_path / "usual").touch()
    with io.replace_atomically(tmp_path / "public"):
        pass
    assert get_mode(tmp_path / "public") == get_mode(tmp_path / "usual")
    for action, name in ((save, "m"), (export, NAMES[0])):
        action(tmp_path, "old")
        assert get_mode(tmp_path / name) == 0o600
        (tmp_path / name).chmod(0o640)
        action(tmp_path, "new")
        assert get_mode(tmp_path / name) == 0o640
    (tmp_path / "m").chmod(0o644)
    model_files.roll_back(tmp_path / "m")
    assert get_mode(tmp_path / "m") == 0o644


def test_fsync_order(tmp_path, monkeypatch):
    synced, target = [], tmp_path / "m"
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd), target.exists())))
    with io.replace_atomically(target):
        pass
    assert [(status.st_ino, renamed) for status, renamed in synced] == [
        (target.stat().st_ino, False),
        (tmp_path.stat().st_ino, True),
    ]


def test_a_second_writer_is_refused_under_any_name(tmp_path):
    save_two_versions(tmp_path)
    (tmp_path / "alias").symlink_to("m")
    with model_files.lock_model(tmp_path / "alias"):
        for action in (save, roll_back_model):
            with pytest.raises(RecnsError, match="Another process is changing"):
                action(tmp_path, "new")
    assert read_files(tmp_path, "m", "m.previous") == ("old", "older")


def test_rolling_back(tmp_path):
    save(tmp_path, "good")
    with pytest.raises(RecnsError, match="no earlier version"):
        model_files.roll_back(tmp_path / "m")
    model_files.keep_previous(tmp_path / "m")
    (tmp_path / "m").write_text("written in place, as cp does")
    model_files.roll_back(tmp_path / "m")
    assert read_files(tmp_path, "m") == ("good",)
    model_files.keep_previous(tmp_path / "m")
    (tmp_path / "m").unlink()
    model_files.roll_back(tmp_path / "m")
    assert read_files(tmp_path, "m") == ("good",)


def test_every_parquet_file_of_a_directory_is_an_input(tmp_path):
    expected = [tmp_path / name for name in ("a.parquet", "b.PARQUET", "day=1/c.pq", "day=1/d.Pq")]
    (tmp_path / "day=1").mkdir()
    for file in (*expected, tmp_path / "_x.parquet", tmp_path / "notes.txt"):
        file.touch()
    assert io.find_files(tmp_path) == expected
    for file in expected:
        with pytest.raises(RecnsError, match="also an input"):
            io.check_output(file, [tmp_path])


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="chown needs root")
@pytest.mark.parametrize("replace", [io.replace_atomically, io.replace_directory_atomically])
def test_replaced_file_keeps_its_owner_and_group(tmp_path, replace):
    (target := tmp_path / "file").touch()
    os.chown(target, 1234, 5678)
    with replace(target if replace is io.replace_atomically else tmp_path) as path:
        (path / "file" if path.is_dir() else path).write_text("new")
    assert (target.read_text(), target.stat().st_uid, target.stat().st_gid) == ("new", 1234, 5678)
