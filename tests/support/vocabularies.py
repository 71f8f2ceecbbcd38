"""Tokenizer sources, seeded text for them, and running `aprhost tokenize` on many strings."""

import json
import random
import shutil

import gguf

QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_PATTERN = QWEN_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")

# Folders made of the test data: each file by its name there.
FOLDERS = {
    "smollm2": {"tokenizer.json": "smollm2/tokenizer.json"},
    "qwen3": {name: f"qwen3/{name}" for name in ("tokenizer.json", "tokenizer_config.json")},
    "qwen2.5": {name: f"qwen2.5/{name}" for name in ("vocab.json", "merges.txt", "tokenizer_config.json")},
    "qwen-ranks": {"qwen.tiktoken": "qwen2.5/qwen.tiktoken"},
    "llama3": {"tokenizer.model": "llama3/tokenizer.model"},
    "phi-3": {name: f"phi-3/{name}" for name in ("tokenizer.json", "tokenizer_config.json")},
    "mistral-v1": {"tokenizer.model": "mistral/tokenizer.model.v1"},
    "mistral-v3": {"tokenizer.model": "mistral/tokenizer.model.v3"},
}
MANIFESTS = {
    "qwen-ranks": f"[tokenizer]\npattern = '''{QWEN_PATTERN}'''\n",
    "llama3": '[tokenizer]\npre = "llama-bpe"\n'
    '[tokenizer.added_tokens]\n"<|begin_of_text|>" = 128000\n"<|eot_id|>" = 128009\n'
    '[tokenizer.special_tokens]\nbos_token = "<|begin_of_text|>"\neos_token = "<|eot_id|>"\n',
}
# Folders made of one file of a model on the hub.
HUB_FILES = {
    "gpt2": ("openai-community/gpt2", "tokenizer.json"),
    "roberta": ("FacebookAI/roberta-base", "tokenizer.json"),
    "smollm3": ("HuggingFaceTB/SmolLM3-3B", "tokenizer.json"),
    "t5": ("google-t5/t5-small", "tokenizer.json"),
    "t5-spiece": ("google-t5/t5-small", "spiece.model"),
    "xlm-r": ("FacebookAI/xlm-roberta-base", "tokenizer.json"),
    "xlm-r-spiece": ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model"),
    "bert": ("google-bert/bert-base-uncased", "tokenizer.json"),
    "bert-lines": ("google-bert/bert-base-uncased", "vocab.txt"),
}


def make_source(name, parent, test_data, hub_model):
    """The model operand for a name in FOLDERS or HUB_FILES, or for NAME.gguf among the test vocabularies."""
    if name.endswith(".gguf"):
        return test_data(f"vocab/ggml-vocab-{name}")
    folder = parent / name
    if folder.exists():
        return folder
    if name in HUB_FILES:
        repository, file = HUB_FILES[name]
        files = {file: hub_model(repository, weights=False) / file}
    else:
        files = {file: test_data(f"vocab/{source}") for file, source in FOLDERS[name].items()}
    folder.mkdir()
    for file, source in files.items():
        shutil.copyfile(source, folder / file)
    if name in MANIFESTS:
        (folder / "manifest.toml").write_text(MANIFESTS[name])
    return folder


def write_folder(folder, **files):
    """`tokenizer_json=...` writes tokenizer.json. What is not text or bytes is written as JSON."""
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = folder / ".".join(name.rsplit("_", 1))
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def write_gguf(path, keys):
    """A GGUF file with no tensors. A key without a dot gets "tokenizer.ggml." in front."""
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in keys.items():
        key = key if "." in key else f"tokenizer.ggml.{key}"
        if key.endswith("_token_id"):
            writer.add_uint32(key, value)
        elif key.endswith("charsmap"):
            writer.add_array(key, bytes(value))
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def gguf_keys(tokenizer_json, pre):
    """What llama.cpp's converter writes for a byte-level tokenizer.json."""
    added = {token["id"]: token for token in tokenizer_json["added_tokens"]}
    pieces = {id: piece for piece, id in tokenizer_json["model"]["vocab"].items()}
    pieces.update({id: token["content"] for id, token in added.items()})
    control = {id for id, token in added.items() if token["special"] or token["content"].startswith("<|")}
    return {
        "model": "gpt2",
        "pre": pre,
        "tokens": [pieces[id] for id in range(len(pieces))],
        "token_type": [3 if id in control else 4 if id in added else 1 for id in range(len(pieces))],
        "merges": [m if isinstance(m, str) else " ".join(m) for m in tokenizer_json["model"]["merges"]],
    }


def run_lines(aprhost, model, items, *flags):
    lines = "".join(json.dumps(item) + "\n" for item in items)
    output = aprhost("tokenize", model, "--jsonl", "-", *flags, stdin=lines).stdout
    return [json.loads(line) for line in output.split("\n")[:-1]]


def assert_same(inputs, actual, expected):
    """Shows the shortest input that differs."""
    wrong = [case for case in zip(inputs, actual, expected, strict=True) if case[1] != case[2]]
    if wrong:
        given, got, wanted = min(wrong, key=lambda case: len(case[0]))
        raise AssertionError(f"{len(wrong)} of {len(inputs)} differ: {given!a} gives {got!a}, not {wanted!a}")


SCRIPTS = [
    (0x21, 0x7E), (0x61, 0x7A), (0x41, 0x5A), (0xA0, 0x24F), (0x370, 0x3FF), (0x400, 0x4FF), (0x590, 0x5FF),
    (0x600, 0x6FF), (0x900, 0x97F), (0xB80, 0xBFF), (0xE00, 0xE7F), (0x1100, 0x11FF), (0x1E00, 0x1FFF),
    (0x2000, 0x218F), (0x2460, 0x25FF), (0x3000, 0x30FF), (0x3200, 0x33FF), (0x4E00, 0x9FFF),
    (0xF900, 0xFFFF), (0x1D400, 0x1D7FF), (0x1F1E6, 0x1F1FF), (0x1F300, 0x1FAFF), (0x20000, 0x2FA1F),
    (0x300, 0x36F), (0x0, 0x1F), (0x7F, 0x9F), (0x30, 0x39), (0x80, 0xD7FF), (0x10000, 0x1FFFF),
    (0xAC00, 0xD7A3),
]  # fmt: skip
WORDS = """
the quick Brown FOX brutalist tokenization unbelievable camelCase snake_case_name it's WE'LL
don't I'Ve 'ſ naïve Straße İstanbul ΟΔΟΣ Cửa Việt привет 你好，世界。 こんにちは 안녕하세요 नमस्ते مرحبا
สวัสดี 3.14159 1,000,000 3333+777 ½ x² ﬁn e\u0301 a\u0323\u0307 \u1112\u1161\u11ab
👨\u200d👩\u200d👧 👍🏽 🇫🇷 ❤\ufe0f ... !!!! ---- ==== https://a.b/c?d=e i++; {} </div> ## ▁ ▁▁a
<0x41> <| |>
"""
SPACES = [" "] * 12 + ["", "", "", "\n", "\n", "\t", "\r\n", "\xa0", "\u3000", "\u2028", "\u180e", "\x85"]


def random_texts(count, special_tokens=(), seed=0):
    """Many scripts, emoji, marks, control bytes, digits, runs of whitespace and special tokens."""
    rng = random.Random(seed)
    words = WORDS.split()
    special_tokens = list(special_tokens) or ["<none>"]

    def part():
        kind = rng.random()
        if kind < 0.35:
            return rng.choice(words)
        if kind < 0.8:
            first, last = rng.choice(SCRIPTS)
            return "".join(chr(rng.randint(first, last)) for _ in range(rng.randint(1, 6)))
        if kind < 0.88:
            return rng.choice([*SPACES, ".", "0", "a", "="]) * rng.randint(1, 40)
        token = rng.choice(special_tokens)
        return token if kind < 0.98 else token[:-1]

    return ["".join(rng.choice(SPACES) + part() for _ in range(rng.randint(0, 9))) for _ in range(count)]
