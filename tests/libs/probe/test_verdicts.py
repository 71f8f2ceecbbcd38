"""What the probe remembers, and how its helper gets on with the host."""

import concurrent.futures
import fcntl
import os
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.library import Library, LibraryError
from support.program import SANITIZERS
from support.server import Server
from support.tiny import write_tiny


def test_a_pass_is_remembered_for_models_of_the_same_kind(erring, tmp_path):
    erring.run("")
    assert erring.has_probed()
    erring.run("", "--threads", 1, "--context", 100, model=write_tiny(tmp_path / "other", rope_theta=99.0))
    assert not erring.has_probed()


@pytest.mark.parametrize(
    ("faults", "options", "variables"),
    [
        ("driver=2", [], {}),
        ("", ["--quantize", "q8_0"], {}),
        ("", ["--reproducible"], {}),
        ("", [], {"APRHOST_CPU_ISA": "scalar"}),
        ("", [], {"APRHOST_PROBE": "again"}),
    ],
)
def test_a_change_brings_a_new_verdict(erring, faults, options, variables):
    assert erring.chosen("wrong") == erring.chosen("") == "cpu"
    assert erring.chosen(faults, *options, **variables) == "erring"
    assert erring.chosen("") == ("erring" if "APRHOST_PROBE" in variables else "cpu")


def test_a_new_file_of_the_plugin_is_probed_again(erring, tmp_path):
    folder = erring.plugins[1] = shutil.copytree(erring.plugins[1], tmp_path / "plugin")
    assert erring.chosen("") == "erring"
    (folder / "aprhost-erring.so").touch()
    assert erring.chosen("wrong") == "cpu"


@pytest.mark.parametrize("faults", ["full=open", "full=compile", "lose=compile", "full=step", "kill=step"])
def test_a_passing_trouble_is_not_remembered(erring, faults):
    assert erring.chosen(faults) == "cpu"
    assert erring.chosen("") == "erring"


@pytest.mark.parametrize(("faults", "later"), [("crash=step", "erring"), ("wrong", "cpu")])
def test_only_a_wrong_result_is_remembered_for_more_than_a_day(erring, faults, later):
    assert erring.chosen(faults) == erring.chosen("") == "cpu"
    for path in erring.verdicts.iterdir():
        os.utime(path, (0, 0))
    assert erring.chosen("") == later


def test_a_new_verdict_removes_only_those_of_long_ago(erring):
    erring.verdicts.mkdir(parents=True)
    ages = {"1": 91, "2": 89, "notes": 91}
    for name, days in ages.items():
        (erring.verdicts / name).touch()
        os.utime(erring.verdicts / name, (0, time.time() - days * 86400))
    erring.run("")
    assert [name for name in ages if (erring.verdicts / name).exists()] == ["2", "notes"]


def test_a_crash_is_tried_again_where_nothing_else_would_run(erring):
    erring.run("crash=step", "--backend", "erring", status=9)
    erring.run("", "--backend", "erring")


def test_a_damaged_verdict_is_made_again(erring):
    erring.run("wrong")
    for path in erring.verdicts.iterdir():
        path.write_bytes(path.read_bytes().replace(b"\nF", b"\nP"))
    assert erring.chosen("wrong") == "cpu" and erring.has_probed()


def test_without_a_cache_folder_each_start_is_probed(erring):
    for settings in ({"XDG_CACHE_HOME": erring.log}, {"XDG_CACHE_HOME": "", "HOME": ""}):
        assert erring.chosen("wrong", **settings) == "cpu"
        assert erring.chosen("", **settings) == "erring"


def test_first_starts_at_once_agree(erring, right_reply):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert {result.stdout for result in pool.map(erring.run, ["wrong"] * 4)} == {right_reply}
    assert erring.chosen("") == "cpu" and not erring.has_probed()
    assert not list(erring.verdicts.glob(".*"))


def test_a_card_that_admits_one_process_takes_a_second_model(erring, aprhost, tiny, tmp_path):
    aprhost("convert", tiny, tmp_path / "draft.gguf", "--quantize", "q8_0")
    erring.run(f"exclusive={erring.log}", "--backend", "erring", "--draft", tmp_path / "draft.gguf")


def start(erring, faults, program=None, **options):
    return subprocess.Popen(
        [*map(str, [program or erring.aprhost.path, *erring.plugins, *erring.run_arguments()])],
        env=os.environ | SANITIZERS | erring.environment(faults),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


@pytest.mark.parametrize(("faults", "backend"), [("", "erring"), ("crash=step", "cpu")])
def test_a_host_may_ignore_its_children(erring, right_reply, faults, backend):
    host = start(erring, faults, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    output, errors = host.communicate()
    assert output == right_reply and errors.startswith(f"backend: {backend}")


def helper_in_a_step(erring, host):
    while not (helpers := [process for process, calls in erring.processes().items() if "step" in calls]):
        assert host.poll() is None
        time.sleep(0.01)
    return helpers[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_helper_ends_with_its_host_and_leaves_no_verdict(erring, number):
    host = start(erring, "hang=step", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    with os.fdopen(os.pidfd_open(helper_in_a_step(erring, host))) as helper:
        host.send_signal(number)
        host.communicate()
        assert host.returncode == -number and select.select([helper], [], [], 60)[0]
    assert erring.chosen("") == "erring"


def test_a_helper_gets_no_file_of_its_host(erring, tmp_path):
    with (tmp_path / "private").open("w") as private:
        number = fcntl.fcntl(private, fcntl.F_DUPFD, 100)
    host = start(erring, "hang=step", pass_fds=[number])
    os.close(number)
    try:
        files = Path(f"/proc/{helper_in_a_step(erring, host)}/fd")
        assert {os.readlink(files / stream)[:7] for stream in "012"} == {"socket:"}
        assert not (files / str(number)).exists()
    finally:
        host.kill()
        host.communicate()


@pytest.mark.slow
def test_a_pause_of_the_host_does_not_count_towards_a_hang(erring, monkeypatch):
    erring.run("kill=open")  # So that only the backend that hangs meets the short limit.
    monkeypatch.setenv("APRHOST_PROBE_SECONDS", "1")
    started = time.monotonic()
    host = start(erring, "hang=step")
    helper_in_a_step(erring, host)
    host.send_signal(signal.SIGSTOP)
    time.sleep(2)
    host.send_signal(signal.SIGCONT)
    assert "it hung for 1 s" in host.communicate()[1]
    assert time.monotonic() - started > 2.8  # A busy machine only adds to it.


def test_a_program_that_was_moved_is_its_own_helper(erring, build, tmp_path, right_reply):
    erring.plugins += ["--plugins", build / "plugins"]
    moved = shutil.copy(erring.aprhost.path, tmp_path / "renamed")
    assert start(erring, "crash=step", moved).communicate()[0] == right_reply


def test_the_server_survives_a_backend_that_crashes(erring, aprhost, tiny):
    with Server(aprhost, tiny, *erring.plugins, "--backend", "", env=erring.environment("crash=step")):
        assert any("step" in calls for calls in erring.processes().values())


@pytest.fixture
def library_with(erring, build, monkeypatch):
    def load(faults, **variables):
        folders = f"{erring.plugins[1]}:{build / 'plugins'}"
        for name, value in erring.environment(faults, APRHOST_PLUGINS=folders, **variables).items():
            monkeypatch.setenv(name, value)
        with Library(build) as library, pytest.raises(LibraryError) as refusal:
            library.call("load", erring.model, {"backend": "erring"})
        assert refusal.value.status == 9
        return str(refusal.value)

    return load


def test_the_library_finds_its_helper(library_with):
    assert "it crashed while computing" in library_with("crash=step")


def test_a_library_without_the_program_probes_in_its_own_process(library_with, erring, build, tmp_path):
    (tmp_path / "lib").mkdir()
    shutil.copy(build / "lib" / "libaprhost.so.1", tmp_path / "lib")
    assert "wrongly" in library_with("wrong", LD_LIBRARY_PATH=tmp_path / "lib")
    assert len(erring.processes()) == 1
