"""Encoding speed on one thread, beside Hugging Face `tokenizers` and tiktoken, with Qwen's vocabulary.

    python bench/tokenizer_speed.py QWEN_TOKENIZER_JSON

The text is a third each of prose and code, from Python's standard library, and of Chinese drawn from the
vocabulary's own words by their frequency. No line repeats. Each program reports the time of encoding alone,
starting cold, and the ids must be equal.
"""

import argparse
import ast
import json
import os
import random
import re
import statistics
import string
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ["TOKENIZERS_PARALLELISM"] = "false"

import gguf  # noqa: E402
import tiktoken  # noqa: E402
import tokenizers  # noqa: E402

DOCUMENT_LINES = 40


def byte_alphabet() -> dict[str, int]:
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}


def library_sources() -> Iterator[str]:
    root = Path(sysconfig.get_paths()["stdlib"])
    for path in sorted(root.glob("*.py")) + sorted(root.glob("*/*.py")):
        if not {"test", "encodings", "site-packages"} & set(path.relative_to(root).parts):
            yield path.read_text()


def prose_lines() -> Iterator[str]:
    for source in library_sources():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                yield from (" ".join(part.split()) for part in (ast.get_docstring(node) or "").split("\n\n"))


def chinese_lines(ranks: dict[bytes, int]) -> Iterator[str]:
    decoded = (piece.decode(errors="replace") for piece in sorted(ranks, key=ranks.__getitem__))
    words = [word for word in decoded if re.fullmatch("[\u4e00-\u9fff]+", word)]
    drawn = iter(random.Random(0).choices(words, [1 / (i + 10) for i in range(len(words))], k=2_000_000))
    rng = random.Random(1)
    while True:
        clauses = ("".join(next(drawn) for _ in range(rng.randint(3, 12))) for _ in range(rng.randint(1, 4)))
        yield "，".join(clauses) + "。"


def make_documents(ranks: dict[bytes, int], total_bytes: int) -> list[str]:
    code = (line for source in library_sources() for line in source.splitlines())
    documents = []
    for source in (prose_lines(), code, chinese_lines(ranks)):
        lines: dict[str, None] = {}
        size = 0
        for line in source:
            size += 0 if line in lines else len(line.encode()) + 1
            lines[line] = None
            if size > total_bytes // 3:
                break
        unique = list(lines)
        documents += [
            "\n".join(unique[i : i + DOCUMENT_LINES]) for i in range(0, len(unique), DOCUMENT_LINES)
        ]
    random.Random(2).shuffle(documents)
    return documents


def write_gguf(path: Path, description: dict[str, Any]) -> None:
    vocabulary, added = description["model"]["vocab"], description["added_tokens"]
    writer = gguf.GGUFWriter(path, "qwen2")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get) + [token["content"] for token in added])
    writer.add_token_types([1] * len(vocabulary) + [3 if token["special"] else 4 for token in added])
    writer.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in description["model"]["merges"]]
    )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def run_aprhost(program: Path, model: Path, texts: list[str]) -> tuple[list[list[int]], float, float]:
    """The ids, and the seconds of loading and of encoding."""
    lines = "".join(json.dumps(text) + "\n" for text in texts)
    command = [str(program), "-v", "tokenize", str(model), "--jsonl", "-"]
    result = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    loading, encoding = (float(ms) / 1000 for ms in re.findall(r"ing took ([\d.]+) ms", result.stderr))
    return [json.loads(line) for line in result.stdout.splitlines()], loading, encoding


def timed(encode: Callable[[str], Any], documents: list[str]) -> tuple[list[Any], float]:
    start = time.perf_counter()
    results = [encode(document) for document in documents]
    return results, time.perf_counter() - start


def compare(program: Path, model: Path, path: Path, megabytes: float, repetitions: int) -> None:
    description = json.loads(path.read_text())
    alphabet = byte_alphabet()
    ranks = {
        bytes(map(alphabet.__getitem__, piece)): id for piece, id in description["model"]["vocab"].items()
    }
    pattern = description["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]
    write_gguf(model, description)
    library = tokenizers.Tokenizer.from_file(str(path))
    encoding = tiktoken.Encoding("qwen", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    # tiktoken has no normalizer.
    documents = [
        library.normalizer.normalize_str(text) for text in make_documents(ranks, int(megabytes * 1e6))
    ]
    seconds: dict[str, list[float]] = {"aprhost": [], "tokenizers": [], "tiktoken": [], "loading": []}
    for _ in range(repetitions):
        ids, loading, ours = run_aprhost(program, model, documents)
        library.model._clear_cache()
        encodings, theirs = timed(lambda text: library.encode_batch_fast([text])[0], documents)
        arrays, ranked = timed(encoding.encode_to_numpy, documents)
        assert ids == [result.ids for result in encodings] == [array.tolist() for array in arrays]
        for name, value in zip(seconds, (ours, theirs, ranked, loading), strict=True):
            seconds[name].append(value)
    median = {name: statistics.median(values) for name, values in seconds.items()}
    size = sum(len(document.encode()) for document in documents) / 1e6
    print(f"{size:.2f} MB in {len(documents)} documents, median of {repetitions}")
    for name in ("aprhost", "tokenizers", "tiktoken"):
        print(
            f"{name:12}{size / median[name]:7.1f} MB/s   aprhost is {median[name] / median['aprhost']:.1f}x"
        )
    print(f"ready from a GGUF in {median['loading'] * 1000:.0f} ms")


def show_scaling(program: Path, model: Path) -> None:
    letters = "".join(random.Random(3).choices(string.ascii_lowercase, k=10_000_000))
    for name, text in (("random letters", letters), ("one letter", "a" * len(letters))):
        times = (run_aprhost(program, model, [text[:size]])[2] for size in (1_000_000, 10_000_000))
        print(f"{name} without a space: 1 MB in {next(times):.2f} s, 10 MB in {next(times):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tokenizer", type=Path, help="the tokenizer.json of Qwen2.5 or Qwen3")
    parser.add_argument("--program", type=Path, default=Path(__file__).parent.parent / "build/bin/aprhost")
    parser.add_argument("--megabytes", type=float, default=3)
    parser.add_argument("--repetitions", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "qwen.gguf"
        compare(arguments.program, model, arguments.tokenizer, arguments.megabytes, arguments.repetitions)
        show_scaling(arguments.program, model)


if __name__ == "__main__":
    main()
