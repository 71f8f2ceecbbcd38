"""Small tokenizers, and running simulate_replies on them. simulate_replies.cpp describes the cases."""

import json
import os
import random
import subprocess

from support.program import SANITIZERS
from support.vocabularies import write_folder

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' }}"
)
SPECIAL = [
    "<|im_start|>",
    "<|im_end|>",
    "[TOOL_CALLS]",
    "[ARGS]",
    "[CALL_ID]",
    "<|python_tag|>",
    "<|tool_call|>",
]
MARKUP = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
# What lets a random walk come to an end.
ENDINGS = ['"', "]", "}", "@", ".", "\n", "</think>", "<tool_call>", "[TOOL_CALLS]", "<|tool_call|>"]
SAMPLE = (
    json.dumps({"name": 'Zoë "東京" 😀\n', "age": -12.5e30, "tags": [True, None, {}, [10, False]]}, indent=1)
    + '{"kind":"cat","a":"é東😀x","b":[1,20],"c":null}, "id": "\\ud83d\\ude00" 2024-02-29T23:59:00Z'
    + "\n</parameter>\n<parameter=a>\nTrue\n</function>\n</think>\n\n{"
).encode()
USER = {"role": "user", "content": "Hi"}


def fragments():
    """Tokens that start and end anywhere: within characters, escapes, numbers and markers."""
    rng = random.Random(1)
    starts = [rng.randrange(len(SAMPLE) - 1) for _ in range(500)]
    found = {SAMPLE[start : start + rng.randint(2, 7)] for start in starts}
    return sorted(found | {b"a" * 24, b"b" * 25, b"\n</parameter>\n", b"</think>", b"\xed\xa0", b"\xe0\x80"})


def byte_alphabet():
    kept = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in kept]
    return {byte: chr(byte) for byte in kept} | {byte: chr(256 + i) for i, byte in enumerate(moved)}


def write_tokenizer(folder, pieces, special, markup, model, **steps):
    added = [
        {"id": len(pieces) + i, "content": text, "special": text in special, "normalized": False}
        | dict.fromkeys(["single_word", "lstrip", "rstrip"], False)
        for i, text in enumerate(special + markup)
    ]
    vocab = {piece: i for i, piece in enumerate(pieces)}
    return write_folder(
        folder,
        tokenizer_json={
            "added_tokens": added,
            "model": {"type": "BPE", "vocab": vocab, "merges": [], **model},
        }
        | steps,
        tokenizer_config_json={
            "eos_token": "<|im_end|>",
            "bos_token": "<|im_start|>",
            "chat_template": CHATML,
        },
    )


def byte_level_tokenizer(folder, missing=b"", markup=()):
    """As Qwen's: any bytes may be a token, and so is each marker."""
    alphabet = byte_alphabet()
    tokens = [bytes([byte]) for byte in range(256) if byte not in missing] + fragments()
    pieces = ["".join(alphabet[byte] for byte in token) for token in tokens if token != b"</think>"]
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return write_tokenizer(folder, pieces, SPECIAL, [*MARKUP, *markup], {}, pre_tokenizer=step, decoder=step)


def sentencepiece_tokenizer(folder):
    """As Llama 2's: byte tokens beside whole characters, a space in front, and no marker tokens."""
    texts = {token.decode(errors="ignore") for token in fragments()} | set(SAMPLE.decode())
    pieces = [f"<0x{byte:02X}>" for byte in range(256)] + sorted(t.replace(" ", "▁") for t in texts if t)
    normalizers = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    return write_tokenizer(
        folder,
        pieces,
        SPECIAL[:2],
        [],
        {"byte_fallback": True},
        normalizer={"type": "Sequence", "normalizers": normalizers},
        decoder={"type": "Sequence", "decoders": decoders},
    )


def simulate(build, model, cases):
    result = subprocess.run(
        [build / "tests" / "bin" / "simulate_replies", model],
        input="".join(json.dumps({"favoured": ENDINGS, **case}) + "\n" for case in cases).encode(),
        capture_output=True,
        env={**os.environ, **SANITIZERS},
        check=False,
    )
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 0, (result.stderr.decode(errors="replace"), cases[len(answers) :][:1])
    assert len(answers) == len(cases)
    return answers


def with_schema(schema, **request):
    response_format = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    return {"messages": [USER], "response_format": response_format, **request}


def strict_loads(text):
    """json.loads, without its leniency for NaN, infinite numbers and lone surrogates."""
    value = json.loads(text)
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    return value
