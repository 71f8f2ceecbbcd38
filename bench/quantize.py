#!/usr/bin/env python3
"""Compares aprhost's quantization with llama-quantize's on a float GGUF: time, error and KL divergence.

    bench/quantize.py --llama-quantize PATH --text book.txt model-f16.gguf

Both programs get the same processors and take turns. A time covers the whole process. aprhost flushes its
output to disk and verifies it, and llama-quantize does neither.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import gguf
import numpy as np

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ("aprhost", "llama")
Array = Any


def run(*command: object) -> str:
    result = subprocess.run([str(part) for part in command], capture_output=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {result.stderr.decode(errors='replace')[-2000:]}")
    return result.stdout.decode(errors="replace")


def timed(command: list[object]) -> tuple[float, float]:
    """Seconds on the clock and on processors."""
    os.sync()
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    run(*command)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def quantize(options: argparse.Namespace, mix: str, paths: dict[str, Path]) -> dict[str, Any]:
    commands: dict[str, list[object]] = {
        "aprhost": [options.aprhost, "convert", options.model, paths["aprhost"], "--quantize", mix],
        "llama": [options.llama_quantize, options.model, paths["llama"], mix, options.threads],
    }
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in PROGRAMS}
    for _ in range(options.repetitions):
        for name in PROGRAMS:
            paths[name].unlink(missing_ok=True)
            times[name].append(timed(commands[name]))
    return {
        key: {name: statistics.median(pair[index] for pair in times[name]) for name in PROGRAMS}
        for index, key in enumerate(("seconds", "cpu_seconds"))
    }


def weight_errors(model: Path, paths: dict[str, Path], row_count: int = 256) -> dict[str, Any]:
    """By type, the root mean square error relative to the weights', on evenly spaced rows of every matrix."""
    source, *results = (
        {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors} for path in (model, *paths.values())
    )

    def sample(tensor: Any) -> Array:
        rows = tensor.data[:: max(len(tensor.data) // row_count, 1)]
        return gguf.quants.dequantize(np.ascontiguousarray(rows), tensor.tensor_type).astype(np.float64)

    sums: dict[str, Array] = {}
    different = [name for name in source if results[0][name].tensor_type != results[1][name].tensor_type]
    for name, tensor in source.items():
        kind = results[0][name].tensor_type
        if kind != tensor.tensor_type and name not in different:
            exact = sample(tensor)
            squares: list[float] = [np.sum(exact**2)] + [
                np.sum((sample(result[name]) - exact) ** 2) for result in results
            ]
            sums[kind.name.lower()] = sums.get(kind.name.lower(), 0) + np.array(squares)
    errors = {
        kind: dict(zip(PROGRAMS, np.sqrt(total[1:] / total[0]).tolist(), strict=True))
        for kind, total in sums.items()
    }
    return {"error": errors, "tensors_of_another_type": different}


def log_probabilities(options: argparse.Namespace, model: Path, ids: list[int], folder: Path) -> Array:
    (folder / "ids.json").write_text(json.dumps(ids))
    run(options.aprhost, "trace", model, "--ids", folder / "ids.json", "--logits", folder / "logits.npy")
    logits = np.load(folder / "logits.npy")
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True, dtype=np.float64)).astype(np.float32)
    return logits


def divergences(
    options: argparse.Namespace, paths: dict[str, Path], pieces: list[list[int]], expected: list[Array]
) -> dict[str, Any]:
    """The mean KL divergence from the float model, and on how many pieces of the text ours is lower."""
    means: dict[str, list[float]] = {name: [] for name in PROGRAMS}
    for name, path in paths.items():
        # Decoded first, so that the backend's rounding of activations for quantized weights plays no part.
        decoded = path.with_name("decoded.gguf")
        run(options.aprhost, "convert", path, decoded, "--stage", "cast", "--force")
        for ids, exact in zip(pieces, expected, strict=True):
            actual = log_probabilities(options, decoded, ids, path.parent)
            means[name].append(float(np.sum(np.exp(exact) * (exact - actual), dtype=np.float64)) / len(ids))
    return {
        "kl": {name: statistics.mean(values) for name, values in means.items()},
        "pieces": len(pieces),
        "pieces_with_lower_kl": sum(ours < theirs for ours, theirs in zip(*means.values(), strict=True)),
    }


def split_text(options: argparse.Namespace) -> list[list[int]]:
    ids = json.loads(run(options.aprhost, "tokenize", options.model, "-f", options.text))
    size = options.piece_tokens
    return [ids[start : start + size] for start in range(0, len(ids) - size + 1, size)][: options.pieces]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama-quantize", type=Path, required=True)
    parser.add_argument("--aprhost", type=Path, default=ROOT / "build/bin/aprhost")
    parser.add_argument("--types", default="q4_k_m", help="separated by commas")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repetitions", type=int, default=5)
    parser.add_argument("--no-error", action="store_true", help="skip the comparison of the weights")
    parser.add_argument("--text", type=Path, help="measure the KL divergence on this text")
    parser.add_argument("--pieces", type=int, default=8, help="how many pieces of the text")
    parser.add_argument("--piece-tokens", type=int, default=256)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        paths = {name: folder / f"{name}.gguf" for name in PROGRAMS}
        pieces = split_text(options) if options.text else []
        expected = [log_probabilities(options, options.model, ids, folder) for ids in pieces]
        for mix in options.types.split(","):
            report = {"type": mix, **quantize(options, mix, paths)}
            report["speed_up"] = report["seconds"]["llama"] / report["seconds"]["aprhost"]
            if not options.no_error:
                report |= weight_errors(options.model, paths)
            if pieces:
                report |= divergences(options, paths, pieces, expected)
            print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
