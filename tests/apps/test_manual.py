"""The man page and the completion script say what --help says."""

import re
import shlex
import subprocess

import pytest
from support.help import command_names


@pytest.fixture(scope="module")
def options(aprhost):
    """Each command's long options, by its name."""
    names = command_names(aprhost)
    pattern = re.compile(r"^  (?:-., | {4})(--[\w-]+)", re.MULTILINE)
    return {name: set(pattern.findall(aprhost(*name.split(), "--help").stdout)) for name in names}


def complete(build, line):
    words = shlex.join(line.split(" "))
    script = f'COMP_WORDS=({words}); COMP_CWORD={line.count(" ")}; _aprhost; echo "${{COMPREPLY[@]}}"'
    command = ["bash", "-c", f"source {shlex.quote(str(build / 'aprhost.bash'))}; {script}"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_the_man_page_has_every_option(build, options):
    command = ["man", "--warnings", "-E", "ascii", "-l", build / "aprhost.1"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    common, *sections = re.split(r"^   (?=\S)", result.stdout, flags=re.MULTILINE)
    for (name, flags), section in zip(options.items(), sections, strict=True):
        assert section.startswith(name) and flags <= set(re.findall(r"--[\w-]+", common + section))


def test_every_option_is_completed(build, options):
    assert "--temperature" in options["run"]
    for name, flags in options.items():
        assert complete(build, f"aprhost {name} --") == flags


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("aprhost con", "conform convert"),
        ("aprhost --plugins run -v tok", "tokenize"),
        ("aprhost rosetta ch", "chain"),
        ("aprhost run model.gguf --tempe", "--temperature"),
        ("aprhost run -p --te", ""),
        ("aprhost run r", ""),
        ("aprhost serve --weights ", "mapped packed"),
    ],
)
def test_completion_follows_the_line(build, line, words):
    assert complete(build, line) == set(words.split())
