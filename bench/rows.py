"""The rows of compare.py's tables: what work is done on which model."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from contestants import Work


class Weights(Enum):
    ANY = auto()  # Each program may copy them into its own layout.
    MAPPED = auto()  # Each computes from the mapped file.
    HALF_FIT = auto()  # There is memory for half of the file.


@dataclass(frozen=True)
class Model:
    shape: str  # A name of shapes.py.
    mix: str = "q4_k_m"
    layers: int = 0  # Zero for all.


@dataclass(frozen=True)
class Row:
    title: str = field(compare=False)
    work: Work
    model: Model
    threads: int
    weights: Weights = Weights.ANY
    reads_safetensors: bool = False  # aprhost does, and the peers read the GGUF file.
    is_by_threads: bool = False


SHAPES = {
    "qwen2.5-1.5b": "Qwen2.5 1.5B",
    "llama-3-8b": "Llama 3 8B",
    "qwen3.5-2b": "Qwen3.5 2B",
    "gemma-4-e2b": "Gemma 4 E2B",
}
EXPERTS, EXPERTS_TITLE = "qwen3-30b-a3b", "Qwen3 30B-A3B"
FILES = {
    "small": ("135M Q8_0", Model("smollm2-135m", "q8_0")),
    "medium": ("0.5B Q4_K_M", Model("qwen2.5-0.5b")),
    "large": ("1.5B Q4_K_M", Model("qwen2.5-1.5b")),
}
PROMPT, GENERATION = Work(prompt_tokens=512), Work(new_tokens=64)
PARALLEL = Work(new_tokens=32, sequences=8)
BOTH = (("Prompt", PROMPT), ("Generation", GENERATION))


def small_model_rows(threads: int) -> dict[str, Row]:
    medium, large, bf16 = FILES["medium"][1], FILES["large"][1], Model("smollm2-135m", "bf16")
    rows = {}
    for start, (kind, work) in zip(("prompt", "generate"), BOTH, strict=True):
        for key, (name, model) in FILES.items():
            rows[f"{start}-{key}"] = Row(f"{kind}, {name}", work, model, threads)
        rows[f"{start}-bf16"] = Row(f"{kind}, 135M BF16", work, bf16, threads, reads_safetensors=True)
    rows |= {
        "deep": Row("Generation after 4,096 tokens, 0.5B", replace(GENERATION, depth=4096), medium, threads),
        "parallel": Row("8 sequences at once, 1.5B", PARALLEL, large, threads),
        "start": Row("Start to first token, 1.5B", Work(), large, threads),
        "start-no-repack": Row("Start, against --no-repack", Work(), large, threads, Weights.MAPPED),
    }
    for key, name, shape in (("qwen3", "Qwen3 0.6B", "qwen3-0.6b"), ("experts", "Qwen3-MoE", "qwen3-moe")):
        for kind, work in BOTH:
            rows[f"{key}-{kind.lower()}"] = Row(f"{kind}, {name} Q4_K_M", work, Model(shape), threads)
    return rows


def shape_rows(threads: int, layers: int) -> dict[str, Row]:
    kinds = {
        "prompt": ("Prompt of 512", PROMPT, Weights.ANY),
        "long": ("Prompt of 8,192", Work(prompt_tokens=8192), Weights.ANY),
        "generation": ("Generation", GENERATION, Weights.ANY),
        "parallel": ("8 sequences at once", PARALLEL, Weights.ANY),
        "mapped": ("Generation from mapped weights", GENERATION, Weights.MAPPED),
    }
    rows = {
        f"shape-{key}-{shape}": Row(f"{kind}, {name}", work, Model(shape, layers=layers), threads, weights)
        for key, (kind, work, weights) in kinds.items()
        for shape, name in SHAPES.items()
    }
    title, model = f"Generation with memory for half of {EXPERTS_TITLE}", Model(EXPERTS, layers=layers)
    return rows | {"half-memory": Row(title, GENERATION, model, threads, Weights.HALF_FIT)}


def thread_rows(threads: int, layers: int) -> dict[str, Row]:
    counts = sorted({min(2**power, threads) for power in range(threads.bit_length() + 1)})
    titles = {shape: SHAPES[shape] for shape in ("qwen2.5-1.5b", "llama-3-8b")} | {EXPERTS: EXPERTS_TITLE}
    return {
        f"threads-{kind.lower()}-{shape}-{count}": Row(
            f"{kind}, {name}", work, Model(shape, layers=layers), count, is_by_threads=True
        )
        for kind, work in BOTH
        for shape, name in titles.items()
        for count in counts
    }


def all_rows(threads: int, layers: int) -> dict[str, Row]:
    """In the order of the tables."""
    return small_model_rows(threads) | shape_rows(threads, layers) | thread_rows(threads, layers)
