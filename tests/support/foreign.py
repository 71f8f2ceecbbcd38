"""Seeded models as other tools write them."""

import json
import lzma
import shutil

import gguf
import numpy as np
from safetensors.numpy import load_file, save_file

from support import apr, logits
from support.families import IDS
from support.files import gguf_keys, stored_tensors
from support.seeded import CHAT_TEMPLATE, make_tokenizer

SOME_IDS = IDS[:70]


def error_against(expected, aprhost, model, *options):
    """How far `reference` is from the logits that another implementation gives for the first of IDS."""
    actual = logits.trace(aprhost, model, SOME_IDS, "--backend", "reference", *options)
    return logits.largest_difference(expected[: len(SOME_IDS)], actual)


def assert_gives(expected, aprhost, model, *options):
    assert error_against(expected, aprhost, model, *options) < logits.REFERENCE_BOUND


def edited_gguf(source, path, keys=None, tensors=None, architecture=None, rename=lambda name: name):
    """A copy without aprhost's own entries. A key that starts with a dot follows the architecture's name, and
    one that is None is dropped. `tensors` are added."""
    reader = gguf.GGUFReader(source)
    old = reader.fields["general.architecture"].contents()
    new = architecture or old
    changes = {new + key if key[0] == "." else key: value for key, value in (keys or {}).items()}
    writer = gguf.GGUFWriter(path, new)
    for stated, field in reader.fields.items():
        name = new + stated.removeprefix(old) if stated.startswith(old + ".") else stated
        if not name.startswith(("GGUF.", "aprhost.", "general.architecture")) and name not in changes:
            writer.add_key_value(name, field.contents(), *field.types[:2])
    for name, value in changes.items():
        if value is not None:
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(name, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind)
    for tensor in reader.tensors:
        writer.add_tensor(rename(tensor.name), tensor.data, raw_dtype=tensor.tensor_type)
    for name, values in (tensors or {}).items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def plain_gguf(aprhost, folder, path):
    aprhost("convert", folder, path)
    return path


def with_tensors(folder, target, change):
    """A copy of a folder. `change` takes its tensors by name and returns the new ones."""
    shutil.copytree(folder, target)
    save_file(change(load_file(target / "model.safetensors")), target / "model.safetensors")
    return target


def published_configs(folder):
    """Each config.json in the test data, by its file's name."""
    return {
        path.name: json.loads(
            lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        )
        for path in sorted(folder.glob("*.json*"))
    }


# All that the apr tool's importers keep of a model's settings: its key, the config's and GGUF's.
APR_SETTINGS = [
    ("hidden_size", "hidden_size", "embedding_length"),
    ("num_layers", "num_hidden_layers", "block_count"),
    ("num_heads", "num_attention_heads", "attention.head_count"),
    ("num_kv_heads", "num_key_value_heads", "attention.head_count_kv"),
    ("vocab_size", "vocab_size", "vocab_size"),
    ("intermediate_size", "intermediate_size", "feed_forward_length"),
    ("max_position_embeddings", "max_position_embeddings", "context_length"),
    ("rope_theta", "rope_theta", "rope.freq_base"),
    ("rms_norm_eps", "rms_norm_eps", "attention.layer_norm_rms_epsilon"),
    ("head_dim", "head_dim", "attention.key_length"),
    ("num_experts", "num_experts", "expert_count"),
    ("num_experts_per_tok", "num_experts_per_tok", "expert_used_count"),
    ("moe_intermediate_size", "moe_intermediate_size", "expert_feed_forward_length"),
]


def apr_keys(config):
    rope = config.get("rope_parameters") or {}
    flat = {"num_experts": config.get("num_local_experts"), **rope.get("full_attention", rope), **config}
    keys = {key: flat.get(config_key) for key, config_key, _ in APR_SETTINGS}
    return {"model_type": "Auto", "architecture": config["model_type"], **keys}


def imported_apr(source, path):
    """What `apr import` makes of a folder or a GGUF file with F32 tensors."""
    tensors = {
        name: apr.Entry(0, tuple(shape), data) for name, (_, shape, data) in stored_tensors(source).items()
    }
    if source.is_dir():
        keys = apr_keys(json.loads((source / "config.json").read_text()))
    else:
        stated = {name: value for name, (_, value) in gguf_keys(source).items()}
        family = stated["general.architecture"]
        keys = {key: stated.get(f"{family}.{gguf_key}") for key, _, gguf_key in APR_SETTINGS}
        keys |= {"model_type": family, "architecture": family}
        for entry in tensors.values():
            entry.shape = entry.shape[::-1] if len(entry.shape) == 3 else entry.shape
    vocabulary = json.loads(make_tokenizer().to_str())["model"]
    keys |= {
        "chat_template": CHAT_TEMPLATE,
        "tokenizer.vocabulary": sorted(vocabulary["vocab"], key=vocabulary["vocab"].get),
        "tokenizer.merges": [" ".join(pair) for pair in vocabulary["merges"]],
        "tokenizer.pre_type": "gpt-2",
        "tokenizer.eos_token_id": 2,
    }
    path.write_bytes(apr.build(keys, tensors))
    return path


SPARE = np.ones((4, 32), np.float32)
