import collections
import re

import pytest
from support.tiny import write_tiny


class Erring:
    """The program with a backend that outranks all others and has the faults that a call names."""

    def __init__(self, aprhost, build, folder, model):
        self.aprhost, self.build, self.model = aprhost, build, model
        self.verdicts, self.log = folder / "cache" / "aprhost" / "probe", folder / "calls"
        self.plugins = ["--add-plugins", build / "tests" / "erring"]

    def environment(self, faults, **more):
        self.log.write_text("")
        return {
            "TEST_FAULTS_erring": faults,
            "TEST_CALLS": str(self.log),
            "XDG_CACHE_HOME": str(self.verdicts.parents[1]),
            "VK_LOADER_DRIVERS_SELECT": "none",
            "CUDA_VISIBLE_DEVICES": "",
        } | {name: str(value) for name, value in more.items()}

    def __call__(self, faults, *arguments, status=0, stdin="", **variables):
        env = self.environment(faults, **variables)
        return self.aprhost(*self.plugins, *arguments, status=status, stdin=stdin, env=env)

    def run_arguments(self, model=None):
        return ["run", model or self.model, "-p", "fox", "-n", 4, "--raw", "--ignore-eos", "--temperature", 0]

    def run(self, faults, *options, model=None, **more):
        return self(faults, *self.run_arguments(model), *options, **more)

    def chosen(self, faults, *options, **more):
        return re.search(r"^backend: (\S+)", self.run(faults, *options, **more).stderr, re.MULTILINE)[1]

    def processes(self):
        """The calls of the plugin in each process of the last run, by its id."""
        calls = collections.defaultdict(list)
        for process, call in map(str.split, self.log.read_text().splitlines()):
            calls[int(process)].append(call)
        return calls

    def has_probed(self):
        return len(self.processes()) > 1


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_tiny(tmp_path_factory.mktemp("probe") / "tiny")


@pytest.fixture
def erring(aprhost, build, tmp_path, tiny):
    return Erring(aprhost, build, tmp_path, tiny)


@pytest.fixture(scope="session")
def right_reply(aprhost, build, tiny, tmp_path_factory):
    return (
        Erring(aprhost, build, tmp_path_factory.mktemp("right"), tiny)
        .run("", "--backend", "reference")
        .stdout
    )
