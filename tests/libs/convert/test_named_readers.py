"""Each program that `convert` names as a reader gets the file, over random chains of conversions."""

import copy
import random
import re
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from support import apr_upstream, logits
from support.families import CONFIGS, FAMILIES, IDS
from support.files import rewrite_gguf, stored_tensors
from support.seeded import write_folder

FLOATS = {"F32", "F16", "BF16"}
OUTPUTS = {
    "m.gguf": [],
    "m.apr": [["--portable"], ["--dialect", "huggingface"]],
    "m.safetensors": [["--portable"]],
    "folder": [["--lossless"]],
}
TYPES = ["q8_0", "q4_k_m", "q4_0", "f16", "bf16", "f32"]


def convert(aprhost, source, output, *options):
    """Gives the other programs that the plan names."""
    notes = aprhost.json("convert", source, output, *options)["plan"][-1]["notes"]
    (claim,) = [note for note in notes if note.startswith(("lossless: ", "portable: "))]
    readers = claim.partition(": for aprhost, ")[2].removesuffix(" (the tensors only)")
    return set(re.split(", | and ", readers)) - {""}


def reference(aprhost, path):
    return logits.trace(aprhost, path, IDS, "--backend", "reference")


def assert_close(expected, actual):
    assert logits.largest_difference(expected, actual) < logits.REFERENCE_BOUND


def model_of(name, seeded, family):
    return family(name) if name in CONFIGS else seeded(name)


def bf16_folder(model, folder):
    return write_folder(copy.deepcopy(model.model).bfloat16(), folder)


class Readers:
    """Checks a file with a reader, against the logits that it should give."""

    def __init__(self, model, llama_cpp=None):
        self.model, self.llama_cpp = model, llama_cpp

    def check(self, names, path, expected):
        checks = {
            "the gguf library": self.gguf_library,
            "llama.cpp": self.peer,
            "transformers": self.transformers,
            "the safetensors library": self.safetensors_library,
            "the apr tool": lambda path, _: apr_upstream.Network(path),
            "realizar": self.realizar,
        }
        for name in names:
            checks[name](path, expected)
        if path.suffix == ".apr":
            assert apr_upstream.refuses(path) == (not names)

    def gguf_library(self, path, expected):
        for tensor in gguf.GGUFReader(path).tensors:
            assert np.isfinite(gguf.dequantize(tensor.data, tensor.tensor_type)).all()
        if hasattr(self.model, "gguf"):  # Only for these do the tests know GGUF's layout.
            theirs = logits.with_weights_of(copy.deepcopy(self.model.model), path)
            assert_close(expected, logits.oracle(theirs, IDS))

    def peer(self, path, expected):
        # It aborts on any other type of vector.
        assert {kind for kind, shape, _ in stored_tensors(path).values() if len(shape) == 1} == {"F32"}
        if self.llama_cpp is None:
            return
        assert np.isfinite(self.peer_logits(path)).all()
        # With other types it rounds activations, so the same file is compared in float32.
        tensors = gguf.GGUFReader(path).tensors
        floats = {t.name: (gguf.dequantize(t.data, t.tensor_type), None) for t in tensors}
        decoded = rewrite_gguf(path, path.with_name("decoded.gguf"), tensors=floats)
        assert logits.mean_kl(expected, self.peer_logits(decoded)) < logits.FLOAT_KL_BOUND

    def peer_logits(self, path):
        """From a process of its own, which it may abort."""
        script = (
            "import pathlib, sys, numpy; from support.llama_cpp import logits;"
            f"tree, path = map(pathlib.Path, sys.argv[1:]);"
            f"numpy.save(path, logits(tree, path, {IDS}, False))"
        )
        command = [sys.executable, "-c", script, self.llama_cpp, path]
        result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=False)
        assert result.returncode == 0, result.stderr[-1000:]
        return np.load(f"{path}.npy")

    def transformers(self, path, expected):
        assert_close(expected, logits.oracle(logits.load_oracle(path), IDS))

    def safetensors_library(self, path, _):
        assert {kind for kind, _, _ in stored_tensors(path).values()} <= FLOATS

    def realizar(self, path, expected):
        assert_close(expected, apr_upstream.Network(path).logits(IDS))


def random_step(choices):
    output = choices.choice(list(OUTPUTS))
    options = choices.choice([[], *OUTPUTS[output]])
    if choices.random() < 0.4:
        only_floats = output == "folder" and not options
        options = [*options, "--quantize", choices.choice(TYPES[3:] if only_floats else TYPES)]
    return output, options


def walk(aprhost, model, folder, steps, llama_cpp=None):
    path, expected = bf16_folder(model, folder / "source"), logits.oracle(model.model, IDS)
    for number, (output, options) in enumerate(steps):
        source, path = path, folder / str(number) / output
        print("convert", source, path, *options)
        names = convert(aprhost, source, path, *options)
        ours = reference(aprhost, path)
        if "--quantize" in options:
            expected = ours
        assert_close(expected, ours)
        Readers(model, llama_cpp).check(names, path, expected)


def random_chain(name, seed, length=6):
    choices = random.Random(f"{name} {seed}")
    return [random_step(choices) for _ in range(length)]


@pytest.mark.parametrize("name", ["llama", "qwen2", "gpt2", "qwen3-moe", "gemma3"])
def test_a_random_chain(aprhost, seeded, family, tmp_path, name):
    walk(aprhost, model_of(name, seeded, family), tmp_path, random_chain(name, 0))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("name", ["llama", "qwen2", "gpt2", *FAMILIES])
def test_a_random_chain_with_llama_cpp(aprhost, llama_cpp, seeded, family, tmp_path, name, seed):
    steps = [*random_chain(name, seed), ("m.gguf", [])]
    walk(aprhost, model_of(name, seeded, family), tmp_path, steps, llama_cpp)


@pytest.mark.parametrize("options", [["--quantize", "q8_0"], ["--lossless"]])
def test_norms_are_f32_again_after_a_folder(aprhost, seeded, tmp_path, options):
    steps = [("m.gguf", ["--quantize", "q8_0"]), ("folder", []), ("m.gguf", options)]
    walk(aprhost, seeded("llama"), tmp_path, steps)
    assert stored_tensors(tmp_path / "2/m.gguf")["output_norm.weight"][0] == "F32"


def test_narrow_norms_are_widened_unless_every_byte_must_stay(aprhost, seeded, tmp_path):
    name, model = "output_norm.weight", seeded("llama")
    norm = model.model.model.norm.weight.detach().numpy()
    source = rewrite_gguf(
        model.gguf, tmp_path / "narrow.gguf", tensors={name: (norm.astype(np.float16), None)}
    )
    assert "llama.cpp" in convert(aprhost, source, tmp_path / "m.gguf")
    assert stored_tensors(tmp_path / "m.gguf") == stored_tensors(model.gguf)
    assert not convert(aprhost, source, tmp_path / "kept.gguf", "--lossless")
    assert aprhost.json("rosetta", "verify", source, "--work-dir", tmp_path)["identical"]


def test_llama_cpp_is_not_named_for_what_it_would_ignore_or_lack(aprhost, family, tmp_path):
    assert not convert(aprhost, family("mistral").folder, tmp_path / "window.gguf")
    assert not convert(aprhost, tmp_path / "window.gguf", tmp_path / "again.gguf")
    assert "llama.cpp" not in convert(aprhost, family("nemo").folder, tmp_path / "m.gguf", "--weights-only")


@pytest.mark.parametrize("dialect", ["gguf", "huggingface"])
@pytest.mark.parametrize("name", ["llama", "qwen2", "gpt2", *FAMILIES])
def test_upstream_reads_an_apr_file_rightly_or_refuses_it(aprhost, seeded, family, tmp_path, name, dialect):
    model, path = model_of(name, seeded, family), tmp_path / "m.apr"
    names = convert(aprhost, model.folder, path, "--dialect", dialect)
    Readers(model).check(names, path, logits.oracle(model.model, IDS))
    assert bool(names) == (name in {"qwen2", "qwen3"} or (name in {"llama", "nemo"} and dialect == "gguf"))


@pytest.mark.parametrize(
    ("name", "mix", "is_read"),
    [("qwen2", "q4_k_m", True), ("qwen2", "q8_0", False), ("llama", "q4_k_m", False)],
)
def test_upstream_gets_no_type_that_it_takes_for_another(aprhost, seeded, tmp_path, name, mix, is_read):
    path, readers = tmp_path / "m.apr", Readers(seeded(name))
    names = convert(aprhost, seeded(name).gguf, path, "--quantize", mix)
    assert bool(names) == is_read
    expected = reference(aprhost, path)
    readers.check(names, path, expected)
    names = convert(aprhost, path, tmp_path / "portable.apr", "--portable")
    assert names
    readers.check(names, tmp_path / "portable.apr", expected)
