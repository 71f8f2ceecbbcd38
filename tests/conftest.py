"""Fixtures for the tests that drive the built program. APRHOST_BUILD names the build folder."""

import collections
import functools
import lzma
import os
import random
import signal
from pathlib import Path

import pytest
from support.program import Program

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("APRHOST_BUILD", ROOT / "build")).resolve()


def pytest_configure():
    # Real models stay in the user's cache. Verdicts of the probe and compiled shaders do not go there.
    users_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(users_cache / "huggingface"))
    os.environ.setdefault("CCACHE_DIR", str(users_cache / "ccache"))
    os.environ["XDG_CACHE_HOME"] = str(BUILD / "tests" / "cache")
    # Programs inherit an ignored signal, as under nohup or in the background, and tests send them these.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, metavar="N", help="run only N seeded cases of each test")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if (count := config.getoption("sample")) is None:
        return
    cases = collections.defaultdict(list)
    for item in items:
        cases[item.nodeid.partition("[")[0]].append(item)
    left_out = set()
    for test, group in cases.items():
        random.Random(test).shuffle(group)
        left_out.update(group[count:])
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def build():
    os.environ["APRHOST_BUILD"] = str(BUILD)  # The tests' own programs read it too, in other folders.
    os.environ.setdefault("MESA_SHADER_CACHE_DIR", str(BUILD / "tests" / "cache"))
    return BUILD


@pytest.fixture(scope="session")
def aprhost(build):
    return Program(build)


@pytest.fixture(scope="session")
def cuda_emulation(build):
    """A folder for --add-plugins. Its backend `cuda` runs on an emulated GPU, and outranks the real one."""
    return build / "tests" / "cuda-emulation"


@pytest.fixture(autouse=True)
def no_probe_on_emulated_gpus(request, monkeypatch):
    """It takes seconds there, and would meet the faults that these tests inject. tests/libs/probe runs it."""
    if {"cuda_emulation", "vulkan"} & set(request.fixturenames):
        monkeypatch.setenv("APRHOST_PROBE", "off")


@pytest.fixture(scope="session")
def test_data(tmp_path_factory):
    """Gives the path of a file or folder in APRHOST_TEST_DATA. NAME is unpacked if only NAME.xz exists."""
    if "APRHOST_TEST_DATA" not in os.environ:
        pytest.skip("APRHOST_TEST_DATA is not set")
    root = Path(os.environ["APRHOST_TEST_DATA"])
    unpacked = tmp_path_factory.mktemp("data")

    def find(name):
        if (root / name).exists():
            return root / name
        path = unpacked / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(lzma.decompress((root / f"{name}.xz").read_bytes()))
        return path

    return find


@pytest.fixture(scope="session")
def hub_model():
    """Gives the folder of a real model, downloaded by huggingface_hub. Skips if the hub refuses it."""
    import huggingface_hub
    from huggingface_hub import errors

    def download(repository, weights=True):
        patterns = ["*.json", "*.txt", "*.model", "*.jinja"] + ["model.safetensors"] * weights
        try:
            # Not snapshot_download, which asks for the list of a commit: a mirror may have only a branch's.
            names = huggingface_hub.utils.filter_repo_objects(
                huggingface_hub.list_repo_files(repository), allow_patterns=patterns, ignore_patterns="*/*"
            )
            (folder,) = {Path(huggingface_hub.hf_hub_download(repository, name)).parent for name in names}
            return folder
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
            # A 403 comes as the cause of the second, and so does a broken network, which must fail.
            response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
            if response is None or response.status_code not in {401, 403, 404}:
                raise
            pytest.skip(f"the hub does not serve {repository}: {error}")

    return download


@pytest.fixture(scope="session")
def smollm2(hub_model):
    return hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def gpt2(hub_model):
    return hub_model("openai-community/gpt2")


@pytest.fixture(scope="session")
def llama_cpp():
    """A llama.cpp source tree that was built in its build/ folder. For tests marked slow."""
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("LLAMA_CPP is not set")
    return Path(os.environ["LLAMA_CPP"])


@pytest.fixture(scope="session")
def seeded(tmp_path_factory):
    """Gives the Seeded model of an architecture: "llama", "qwen2" or "gpt2"."""
    from support.seeded import Seeded

    root = tmp_path_factory.mktemp("seeded")
    return functools.cache(lambda architecture: Seeded(architecture, root))


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """Gives a seeded Family, by its name in support.families.CONFIGS."""
    from support.families import Family

    root = tmp_path_factory.mktemp("families")
    return functools.cache(lambda name: Family(name, root))


@pytest.fixture(scope="session")
def peer_gguf(llama_cpp, request, seeded, tmp_path_factory):
    """Gives the GGUF that llama.cpp's tools make of "smollm2", "gpt2" or the seeded "qwen2", in a mix."""
    from support.llama_cpp import convert, quantize

    root = tmp_path_factory.mktemp("peer")

    @functools.cache
    def make(name, mix):
        path = root / f"{name}-{mix}.gguf"
        if mix != "F32":
            return quantize(llama_cpp, make(name, "F32"), path, mix)
        # The converter refuses the seeded model's vocabulary, which it has never seen.
        return (
            seeded(name).gguf if name == "qwen2" else convert(llama_cpp, request.getfixturevalue(name), path)
        )

    return make


@pytest.fixture(scope="session")
def peer_logits(llama_cpp):
    """Gives llama.cpp's logits for (path, ids, stepwise)."""
    from support.llama_cpp import logits

    return functools.partial(logits, llama_cpp)


@pytest.fixture(scope="session")
def tokenizer_source(tmp_path_factory, test_data, hub_model):
    """Gives a model that is only a tokenizer, by a name that support.vocabularies knows."""
    from support.vocabularies import make_source

    parent = tmp_path_factory.mktemp("tokenizers")
    return lambda name: make_source(name, parent, test_data, hub_model)
