"""Makes an archive of what users store: converted files, manifests, a saved chat and a download.

An archive stands for users' files, so it is never made again. A release that changes a format adds its own:

    PYTHONPATH=tests python tests/release/make_files.py build/bin/aprhost tests/release/vN/files.tar.xz
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import transformers
from support import families, logits, seeded
from support.hub import REPOSITORY, Hub

TEXT = "<|im_start|>the other fox é"
IDS = families.IDS[:40]  # Past the families' windows and original RoPE lengths.
NARROW = {"hidden_size": 32, "intermediate_size": 32}
NAMES = "llama3 mistral smollm3 phi3 qwen3-yarn qwen3-moe qwen3.5 gemma2 gemma3 gemma4"


def aprhost(*arguments, **options):
    command = [sys.argv[1], *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def family_models():
    for name in NAMES.split():
        sizes = {} if name == "phi3" else NARROW  # Its head size follows from its width.
        config = transformers.AutoConfig.for_model(**{**families.text_config(name), **sizes})
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        yield name, families.seed_weights(model, config.model_type)
    yield "gpt2", seeded.make_model("gpt2", n_embd=32, n_positions=64)


def convert(source, name, model, *flags):
    """Writes a model, and beside it the last logits of IDS from transformers."""
    aprhost("convert", source, root / "models" / name, *flags)
    np.save(root / "logits" / f"{name}.npy", logits.oracle(model, IDS)[-1:])
    return root / "models" / name


def convert_families():
    for name, model in family_models():
        folder = seeded.write_folder(model.bfloat16(), scratch / name)
        model = logits.load_oracle(folder)
        gguf = convert(folder, f"{name}.gguf", model)
        convert(folder, f"{name}.apr", model)
        if name in {"mistral", "gpt2"}:
            convert(folder, f"{name}-huggingface.apr", model, "--dialect", "huggingface")
            convert(gguf, f"{name}-folder", model)


def convert_quantized():
    for mix in ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k_m"):
        sizes = {"hidden_size": 256, "intermediate_size": 32} if mix == "q4_k_m" else NARROW
        heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
        model = seeded.make_model("llama", **sizes, **heads, num_hidden_layers=1, tie_word_embeddings=True)
        gguf = scratch / f"{mix}.gguf"
        aprhost("convert", seeded.write_folder(model, scratch / mix), gguf, "--quantize", mix)
        model = logits.with_weights_of(model, gguf)
        for extension in ("gguf", "apr", "safetensors"):
            convert(scratch / mix, f"{mix}.{extension}", model, "--quantize", mix, "--lossless")


def download(folder):
    hub = Hub()
    hub.publish({path.name: path.read_bytes() for path in folder.iterdir()})
    aprhost("pull", f"hf://{REPOSITORY}", env={"HF_ENDPOINT": hub.url, "HF_HOME": root / "hf"})
    hub.close()


def anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


with tempfile.TemporaryDirectory() as temporary:
    scratch, root = Path(temporary), Path(temporary) / "files"
    for part in ("models", "logits", "manifests"):
        (root / part).mkdir(parents=True)
    convert_families()
    convert_quantized()
    for path in (root / "models").glob("mistral*"):
        (root / "manifests" / f"{path.name}.toml").write_text(aprhost("manifest", path))
    download(scratch / "mistral")
    turns = f"/system think\nthe fox é\n/save {root / 'chat.json'}\n"
    aprhost("chat", scratch / "mistral", "-n", 3, input=turns, env={**os.environ, "APRHOST_HISTORY": ""})
    text_ids = transformers.AutoTokenizer.from_pretrained(scratch / "q8_0")(TEXT).input_ids
    (root / "inputs.json").write_text(json.dumps({"ids": IDS, "text": TEXT, "text_ids": text_ids}))
    with tarfile.open(sys.argv[2], "w:xz", preset=9) as archive:
        archive.add(root, ".", filter=anonymous)
