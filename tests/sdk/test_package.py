"""The packages and a fresh clone install, and outsiders' code builds against them. Nothing leaves tmp."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.abi import FIXTURES
from support.files import stored_tensors
from support.logits import largest_difference, load_oracle, oracle, trace
from support.program import Program
from support.vocabularies import assert_same, random_texts, run_lines, write_folder

pytestmark = pytest.mark.heavy

ROOT = Path(__file__).resolve().parents[2]
MODEL = FIXTURES / "v1-bf16.gguf"
PROMPT = json.loads((FIXTURES / "v1.json").read_text())
EXPECTED = np.load(FIXTURES / "v1-bf16.npy")
WARNINGS = "-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Werror"


def shell(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_runs_a_model(prefix):
    """With no --plugins flag, and with plugins from nowhere else."""
    program = Program(prefix)
    reply = program.json("run", MODEL, "--raw", "-p", PROMPT["text"], "-n", 1, "--no-gpu", "--threads", 1)
    assert reply["backend"] == "cpu" and reply["tokens"] == [EXPECTED[-1].argmax()]
    report = program.json("plugins")
    assert report["problems"] == []
    assert all(Path(plugin["library"]).is_relative_to(prefix) for plugin in report["plugins"])
    assert not any("emulated" in plugin["description"] for plugin in report["plugins"])


@pytest.fixture(scope="module")
def packages(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    shell("cpack", "-B", folder, cwd=build)
    return folder


@pytest.fixture(scope="module")
def prefix(packages, tmp_path_factory):
    """aprhost and aprhost-dev, unpacked and then moved."""
    root = tmp_path_factory.mktemp("root")
    for package in [*packages.glob("aprhost_*.deb"), *packages.glob("aprhost-dev_*.deb")]:
        shell("dpkg-deb", "--extract", package, root)
    return (root / "usr").rename(root / "moved here")


@pytest.fixture(scope="module")
def installed(prefix):
    return Program(prefix)


@pytest.fixture(scope="module")
def example(prefix, tmp_path_factory):
    """Builds an installed example, once, and gives its build folder."""
    root = tmp_path_factory.mktemp("examples")

    def make(name):
        if not (root / name).exists():
            env = {**os.environ, "CFLAGS": f"{WARNINGS} -std=c11 -Wpedantic", "CXXFLAGS": WARNINGS}
            env["CXX"] = "clang++" if name in {"lora", "embed"} else "g++"
            source = prefix / "share/aprhost/examples" / name
            shell(
                "cmake", "-GNinja", "-S", source, "-B", root / name, f"-DCMAKE_PREFIX_PATH={prefix}", env=env
            )
            shell("cmake", "--build", root / name)
        return root / name

    return make


def assert_conforms(installed, folder, *options):
    report = installed.json("conform", folder, *options)
    others = {check["check"] for check in report["checks"] if check["outcome"] != "passed"}
    assert others <= {"AgreesWithOthers"} and len(report["checks"]) > 5
    (library,) = folder.rglob("*.so")
    assert shell("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split() == [
        "aprh_plugin_entry"
    ]
    assert "boost" not in shell("ldd", library)


def test_the_deb_runs_a_model(prefix):
    assert_runs_a_model(prefix)
    assert (prefix / "share/man/man1/aprhost.1").is_file()
    assert (prefix / "share/bash-completion/completions/aprhost").is_file()
    assert [path.name for path in prefix.rglob("*.so") if re.search("cuda|vulkan", path.name)] == []


def test_each_deb_depends_on_what_it_loads(packages, build, tmp_path):
    debs = {path.name.split("_")[0]: path for path in packages.glob("*.deb")}
    gpus = [name for name in ("cuda", "vulkan") if (build / f"plugins/backends/aprhost-{name}.so").exists()]
    assert set(debs) == {"aprhost", "aprhost-dev", *(f"aprhost-{name}" for name in gpus)}
    for name, deb in debs.items():
        depends = {item.split()[0] for item in shell("dpkg-deb", "--field", deb, "Depends").split(",")}
        assert name == "aprhost" or "aprhost" in depends
        shell("dpkg-deb", "--extract", deb, tmp_path / name)
        binaries = [*(tmp_path / name).glob("usr/bin/*"), *(tmp_path / name).rglob("*.so*")]
        binaries = [path for path in binaries if not path.is_symlink()]
        needed = set(re.findall(r"NEEDED +(\S+)", shell("objdump", "-p", *binaries))) if binaries else set()
        needed |= {"libvulkan.so.1"} if name == "aprhost-vulkan" else set()
        for library in needed - {path.name for path in (tmp_path / name).rglob("*.so*")}:
            owners = {line.split(":")[0] for line in shell("dpkg", "--search", f"*/{library}").splitlines()}
            # A package may be depended on by a name that it provides.
            owners |= set(
                re.findall(r"[\w.+-]+", shell("dpkg-query", "--show", "-f", "${Provides} ", *owners))
            )
            assert owners & depends, f"{name} needs {library}"
    shell("apt-get", "install", "--simulate", "--no-install-recommends", *debs.values())


def test_the_tarball_runs_a_model_through_a_link(packages, tmp_path):
    (tarball,) = packages.glob("*.tar.gz")
    shell("tar", "-xf", tarball, "-C", tmp_path)
    (folder,) = tmp_path.iterdir()
    assert_runs_a_model(folder)
    (tmp_path / "link").symlink_to(folder / "bin/aprhost")
    assert json.loads(shell(tmp_path / "link", "tokenize", MODEL, "-p", PROMPT["text"])) == PROMPT["ids"]


def test_a_clone_installs_and_can_be_moved(tmp_path):
    clone = tmp_path / "clone"
    shell("git", "clone", "--quiet", "--depth", 1, ROOT.as_uri(), clone)
    # With the flags of the build under test, ccache has every object; it has none of nvcc's.
    env = {**os.environ, "CCACHE_BASEDIR": str(clone), "CCACHE_NOHASHDIR": "1"}
    shell("cmake", "--preset", "release", "-DAPRHOST_WERROR=ON", "-DAPRHOST_CUDA=OFF", cwd=clone, env=env)
    shell("cmake", "--build", "--preset", "release", cwd=clone, env=env)
    shell("cmake", "--install", "build", "--prefix", tmp_path / "first", cwd=clone)
    shutil.rmtree(clone)
    moved = (tmp_path / "first").rename(tmp_path / "second")
    assert_runs_a_model(moved)
    assert not any(str(tmp_path) in path.read_text() for path in moved.rglob("*.cmake"))


def test_the_guide_works_word_for_word(prefix, smollm2, tmp_path):
    guide = (ROOT / "docs/plugins.md").read_text().split("## A first plugin")[1].split("\n## ")[0]
    script = "\n".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))
    # The guide installs into the prefix, which other tests share.
    own = shutil.copytree(prefix, tmp_path / "prefix", symlinks=True)
    (tmp_path / "empty").mkdir()
    env = {**os.environ, "PATH": f"{own}/bin:{os.environ['PATH']}"}
    output = shell("bash", "-euc", script, cwd=tmp_path / "empty", env=env)
    assert "6 passed, 0 failed, 0 refused, 0 skipped" in output and "Paris" in output
    assert re.search(r"^prune +stage +1.0.0 +usable", output, re.MULTILINE)
    for weight in stored_tensors(tmp_path / "empty/pruned.gguf").values():
        if len(weight[1]) == 2:
            sizes = np.abs(
                (np.frombuffer(weight[2], np.uint16)[:4096].astype(np.uint32) << 16).view(np.float32)
            )
            assert sizes[sizes > 0].min() >= 0.005


def test_every_helper_header_and_component_works_from_clang(prefix, tmp_path):
    headers = sorted((prefix / "include/aprhost/sdk").iterdir())
    (tmp_path / "main.cpp").write_text(
        "".join(f'#include "aprhost/sdk/{header.name}"\n' for header in headers)
        + 'int main() { return aprhost::sdk::fingerprint({}).size() != aprhost::sdk::parse_json("16"); }\n'
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(user CXX)\n"
        "find_package(aprhost REQUIRED COMPONENTS json entries)\nadd_executable(user main.cpp)\n"
        "target_link_libraries(user aprhost::sdk_json aprhost::sdk_entries)\n"
    )
    env = {**os.environ, "CXX": "clang++", "CXXFLAGS": WARNINGS}
    shell(
        "cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}", env=env
    )
    shell("cmake", "--build", tmp_path / "build")
    shell(tmp_path / "build/user")


def test_npz_converts_to_and_from_every_format(installed, example, tmp_path):
    plugins = example("npz") / "plugins"
    assert_conforms(installed, plugins)
    for name in ("v1-bf16.gguf", "v1-bf16.apr", "v1-q8_0.safetensors"):
        npz, back = tmp_path / f"{name}.npz", tmp_path / name
        installed("--add-plugins", plugins, "convert", FIXTURES / name, npz)
        installed("--add-plugins", plugins, "convert", npz, back)
        logits = trace(installed, npz, PROMPT["ids"], "--add-plugins", plugins, "--backend", "reference")
        assert largest_difference(np.load((FIXTURES / name).with_suffix(".npy")), logits) < 1e-3
        assert np.array_equal(trace(installed, back, PROMPT["ids"], "--backend", "reference"), logits)
    assert np.load(npz)["model.embed_tokens.weight"].dtype.names == ("q8_0",)


def test_npz_agrees_with_numpy(installed, example, seeded, tmp_path):
    flags, llama = ["--add-plugins", example("npz") / "plugins"], seeded("llama")
    installed(*flags, "convert", llama.folder, tmp_path / "ours.npz")
    arrays = np.load(tmp_path / "ours.npz")
    for name, weight in llama.model.state_dict().items():
        assert np.array_equal(arrays[name], weight.numpy())
    np.savez(tmp_path / "theirs.npz", **arrays)
    installed(*flags, "validate", tmp_path / "theirs.npz")
    np.savez_compressed(tmp_path / "small.npz", **arrays)
    assert "is compressed" in installed.refusal(*flags, "tensors", tmp_path / "small.npz", status=6)
    np.savez(tmp_path / "columns.npz", a=np.asfortranarray(np.ones((2, 3))))
    assert "C's order" in installed.refusal(*flags, "tensors", tmp_path / "columns.npz", status=6)


def test_wordlevel_agrees_with_tokenizers(installed, example, prefix, tmp_path):
    import tokenizers

    plugins, model = example("wordlevel") / "plugins", prefix / "share/aprhost/examples/wordlevel/model"
    assert_conforms(installed, plugins, "--model", model)
    assert "from the plugin wordlevel" in installed.refusal("tokenize", model, "-p", "hello", status=5)
    theirs = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    texts = random_texts(300, ["<end>", "hello", " café ", "\u3000world\u00a0"])
    texts += [f"hello{chr(code)}fox" for code in range(0x3100)]
    ids = run_lines(installed, model, texts, "--add-plugins", plugins)
    assert_same(texts, ids, [theirs.encode(text).ids for text in texts])
    decoded = run_lines(installed, model, ids, "--add-plugins", plugins, "--decode")
    assert_same(ids, decoded, [theirs.decode(tokens, skip_special_tokens=False) for tokens in ids])
    # The example implements no normalizer, and so is never opened for a model with one.
    lowering = {**json.loads(theirs.to_str()), "normalizer": {"type": "Lowercase"}}
    other = write_folder(tmp_path / "other", tokenizer_json=lowering)
    assert "lacks normalizer.Lowercase" in installed.refusal(
        "--add-plugins", plugins, "tokenize", other, "-p", "a", status=5
    )


def test_openblas_agrees_with_transformers(installed, example):
    plugins = example("openblas") / "plugins"
    assert_conforms(installed, plugins)
    logits = trace(installed, MODEL, PROMPT["ids"], "--add-plugins", plugins, "--backend", "openblas")
    assert largest_difference(EXPECTED, logits) < 1e-3
    # Float sums differ in their last bits from the interpreter's, so OpenBLAS made these.
    assert not np.array_equal(logits, trace(installed, MODEL, PROMPT["ids"], "--backend", "reference"))


def test_the_embedding_example_answers(example, smollm2):
    assert "Paris" in shell(example("embed") / "embed", smollm2, "What is the capital of France?")


def test_the_c_embedding_example_answers(example):
    request = json.dumps({"prompt": PROMPT["ids"], "max_tokens": 1, "temperature": 0})
    lines = shell(example("embed-c") / "events", MODEL, request, '{"backend": "cpu"}').splitlines()
    assert json.loads(lines[-1])["choices"][0]["token_ids"] == [EXPECTED[-1].argmax()]


def make_adapter(model_folder, folder, **settings):
    import peft
    import torch

    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=6, init_lora_weights=False, **settings)
    adapted = peft.get_peft_model(load_oracle(model_folder), config)
    adapted.save_pretrained(folder)
    return adapted


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {"target_modules": "all-linear", "rank_pattern": {"k_proj": 2}}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True, "use_rslora": True}),
    ],
)
def test_lora_agrees_with_peft(installed, example, seeded, tmp_path, architecture, settings):
    from safetensors.numpy import load_file

    plugins, base = example("lora") / "plugins", seeded(architecture)
    merged = make_adapter(base.folder, tmp_path / "adapter", **settings).merge_and_unload()
    stage = ["--stage", f"lora:adapter={tmp_path / 'adapter'}"]
    assert_conforms(installed, plugins, "--model", base.folder, *stage)
    installed("--add-plugins", plugins, "convert", base.folder, tmp_path / "merged", *stage)
    for name, weight in load_file(tmp_path / "merged/model.safetensors").items():
        np.testing.assert_allclose(weight, merged.state_dict()[name].numpy(), rtol=0, atol=1e-6)
    installed("--add-plugins", plugins, "convert", base.gguf, tmp_path / "merged.gguf", *stage)
    expected = oracle(merged, PROMPT["ids"])
    assert (
        largest_difference(
            expected, trace(installed, tmp_path / "merged.gguf", PROMPT["ids"], "--backend", "reference")
        )
        < 1e-3
    )
    assert largest_difference(expected, oracle(base.model, PROMPT["ids"])) > 0.1


@pytest.mark.parametrize(
    ("settings", "model", "status", "cause"),
    [
        ({"use_dora": True}, "llama", 6, "'use_dora' is not supported"),
        ({"modules_to_save": ["lm_head"]}, "llama", 6, "is not half of a LoRA pair"),
        ({}, "qwen2", 5, "does not fit"),
        ({}, "gpt2", 5, "which the model lacks"),
    ],
)
def test_lora_refuses_what_it_would_get_wrong(
    installed, example, seeded, tmp_path, settings, model, status, cause
):
    make_adapter(seeded("llama").folder, tmp_path, target_modules=["q_proj"], **settings)
    command = ["convert", seeded(model).folder, tmp_path / "out.gguf", "--stage", f"lora:adapter={tmp_path}"]
    assert cause in installed.refusal("--add-plugins", example("lora") / "plugins", *command, status=status)
