"""The examples of docs/server.md, run as they stand against the model that it names."""

import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import Server

pytestmark = pytest.mark.heavy

GUIDE = (Path(__file__).parents[3] / "docs/server.md").read_text()
PROGRAMS = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}
# A block of text after an example is its output, in which "…" stands for anything.
EXAMPLE = re.compile(r"```(sh|python)\n([^`]*)```(?:(?:(?!```).)*```text\n([^`]*)```)?", re.DOTALL)


@pytest.fixture(scope="module")
def real(aprhost, smollm2):
    with Server(aprhost, re.search(r"aprhost serve (hf://\S+)", GUIDE)[1]) as running:
        yield running


@pytest.mark.parametrize(("language", "source", "shown"), EXAMPLE.findall(GUIDE), ids=itertools.count())
def test_an_example_prints_what_the_guide_shows(real, language, source, shown):
    output = subprocess.run(
        [*PROGRAMS[language], source.replace("http://127.0.0.1:8080", real.url)],
        env={**os.environ, "no_proxy": "127.0.0.1"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    if shown:
        pattern = ".*?".join(map(re.escape, shown.strip().split("…")))
        assert re.fullmatch(pattern, output.strip(), re.DOTALL), output
    else:
        assert json.loads(output)["choices"]
