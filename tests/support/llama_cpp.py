"""GGUF files and logits from a built llama.cpp, for the slow tests."""

import ctypes
import shutil
import subprocess
import sys

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file


def convert(llama_cpp, folder, path):
    """A float32 GGUF of a Hugging Face folder."""
    with safe_open(folder / "model.safetensors", "numpy") as stored:
        masks = {name for name in stored.keys() if name.endswith(".attn.bias")}  # noqa: SIM118
    if masks:  # The converter does not know GPT-2's attention masks.
        tensors = {
            name: t for name, t in load_file(folder / "model.safetensors").items() if name not in masks
        }
        folder = shutil.copytree(folder, path.with_suffix(""), ignore=shutil.ignore_patterns("*.safetensors"))
        save_file(tensors, folder / "model.safetensors")
    command = [
        sys.executable,
        llama_cpp / "convert_hf_to_gguf.py",
        folder,
        "--outtype",
        "f32",
        "--outfile",
        path,
    ]
    subprocess.run(command, check=True, capture_output=True)
    return path


def quantize(llama_cpp, source, path, mix):
    subprocess.run(
        [llama_cpp / "build/bin/llama-quantize", source, path, mix], check=True, capture_output=True
    )
    return path


class Settings(ctypes.Structure):
    """Holds one of the library's parameter structs, which are passed on unread."""

    _fields_ = [("words", ctypes.c_uint64 * 128)]


class Batch(ctypes.Structure):
    _fields_ = [("count", ctypes.c_int32)] + [
        (name, ctypes.c_void_p)
        for name in ("tokens", "embeddings", "positions", "id_counts", "ids", "wanted")
    ]


def logits(llama_cpp, path, ids, stepwise):
    """[positions, vocabulary] with the library's default settings, which hold 512 positions."""
    library = ctypes.CDLL(str(llama_cpp / "build/bin/libllama.so"))

    def call(name, result, *arguments):
        function = getattr(library, f"llama_{name}")
        function.restype = result
        value = function(*arguments)
        return ctypes.c_void_p(value) if result is ctypes.c_void_p else value

    call("backend_init", None)
    model = call("model_load_from_file", ctypes.c_void_p, bytes(path), call("model_default_params", Settings))
    context = call("init_from_model", ctypes.c_void_p, model, call("context_default_params", Settings))
    call("set_n_threads", None, context, 1, 1)
    vocabulary = call("vocab_n_tokens", ctypes.c_int32, call("model_get_vocab", ctypes.c_void_p, model))
    rows = []
    for tokens in np.array(ids, np.int32).reshape(-1, 1 if stepwise else len(ids)):
        wanted = np.ones(len(tokens), np.int8)
        batch = Batch(count=len(tokens), tokens=tokens.ctypes.data, wanted=wanted.ctypes.data)
        assert call("decode", ctypes.c_int32, context, batch) == 0
        values = call("get_logits", ctypes.POINTER(ctypes.c_float), context)
        rows.append(np.ctypeslib.as_array(values, (len(tokens), vocabulary)).copy())
    call("free", None, context)
    call("model_free", None, model)
    return np.concatenate(rows)
