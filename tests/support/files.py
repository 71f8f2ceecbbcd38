"""Model files as the `gguf` and `safetensors` packages write and read them."""

import json
import struct
import tempfile
from pathlib import Path

import gguf
import numpy as np
import safetensors


def write_gguf(path, tensors=None, edit=None, **options):
    """A tensor is an array, or (blocks as bytes, type)."""
    writer = gguf.GGUFWriter(path, "test", **options)
    if edit:
        edit(writer)
    for name, tensor in (tensors or {}).items():
        values, stored = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, values, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def rewrite_gguf(source, path, keys=None, tensors=None):
    """Copies every key, as llama.cpp's tools do. A key given as None is dropped."""
    reader, keys, tensors = gguf.GGUFReader(source), keys or {}, tensors or {}
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        value = keys.get(name, field.contents())
        if not name.startswith("GGUF.") and name != "general.architecture" and value is not None:
            writer.add_key_value(
                name, value, field.types[0], field.types[1] if len(field.types) > 1 else None
            )
    for tensor in reader.tensors:
        values, stored = tensors.get(tensor.name, (tensor.data, tensor.tensor_type))
        writer.add_tensor(tensor.name, values, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def gguf_keys(path):
    fields = gguf.GGUFReader(path).fields
    return {
        name: (field.types, field.contents())
        for name, field in fields.items()
        if not name.startswith("GGUF.")
    }


def stored_tensors(path):
    """(type, row-major shape, bytes) by name, from a GGUF file, a SafeTensors file or a folder."""
    if path.suffix == ".gguf":
        return {
            t.name: (t.tensor_type.name, t.shape[::-1].tolist(), t.data.tobytes())
            for t in gguf.GGUFReader(path).tensors
        }
    file = path / "model.safetensors" if path.is_dir() else path
    return {
        name: (t["dtype"], t["shape"], bytes(t["data"]))
        for name, t in safetensors.deserialize(file.read_bytes())
    }


def raw_safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def random_blocks(stored, rows, row_values, seed=0):
    """Random bytes in which every block decodes to finite values."""
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[stored]
    count = rows * row_values // block_values
    blocks = np.random.default_rng(seed).integers(0, 256, (2 * count + 16, block_bytes), dtype=np.uint8)
    with np.errstate(all="ignore"):
        finite = np.isfinite(gguf.dequantize(blocks, stored)).all(axis=1)
    return blocks[finite][:count].reshape(rows, -1)


def decoded(aprhost, model, name):
    with tempfile.TemporaryDirectory() as folder:
        aprhost("tensors", model, "--filter", name, "--save", Path(folder) / "tensor.npy")
        return np.load(Path(folder) / "tensor.npy")


def table(aprhost, model):
    return {t["name"]: (t["type"], t["shape"]) for t in aprhost.json("tensors", model)["tensors"]}
