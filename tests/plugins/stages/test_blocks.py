"""Our blocks, as the `gguf` package decodes them."""

import os

import gguf
import numpy as np
import pytest

# Values that share a scale; the span of the levels in steps (for signed types, from zero to the nearer end);
# whether there is an offset; and the largest multiple that a K type stores a scale as.
TYPES = {
    "q4_0": (32, 7, False, None),
    "q4_1": (32, 15, True, None),
    "q5_0": (32, 15, False, None),
    "q5_1": (32, 31, True, None),
    "q8_0": (32, 127, False, None),
    "q2_k": (16, 3, True, 15),
    "q3_k": (16, 3, False, 31),
    "q4_k": (32, 15, True, 63),
    "q5_k": (32, 31, True, 63),
    "q6_k": (16, 31, False, 127),
    # The widest gap between the levels is 24, and the nearer end is 113.
    "iq4_nl": (32, 113 / 24, False, None),
    "iq4_xs": (32, 113 / 24, False, 31),
}
F16_SPACING = 2.0**-24


def samples():
    random = np.random.default_rng(0)
    shape = (24, 768)
    normal = random.normal(size=shape)
    sparse = normal * (random.random(shape) < 0.05)
    arrays = {
        "normal": normal * 0.02,
        "heavy_tails": random.standard_t(3, shape) * 0.05,
        "uneven_groups": normal * np.repeat(10 ** random.uniform(-3, 0, (24, 48)), 16, axis=1),
        "uniform": random.uniform(-1, 1, shape),
        "positive": np.abs(normal) + 3,
        "negative": -np.abs(normal) - 3,
        "sparse": sparse,
        "constant": np.ones(shape) * random.normal(size=(24, 1)),
        "large": normal * 5e3,
        "tiny": normal * 1e-6,
        "subnormal": normal * 1e-41,
        "zeros": normal * 0,
    }
    # A matrix with nothing but such values would keep its type.
    arrays["tiny"][-1] = arrays["subnormal"][-1] = normal[-1]
    # A name with "norm" in it would not be quantized.
    return {
        f"{name.replace('normal', 'gaussian')}.weight": x.astype(np.float32) for name, x in arrays.items()
    }


def quantize(convert, arrays, kind, **options):
    result = convert(arrays, "--stage", f"quantize:type={kind},pure=true", **options)
    assert set(result.types.values()) == {kind}
    return result


def plain_rounding_bound(x, kind):
    """For each group, the largest error of rounding on a grid that just covers it: half a step, plus what
    storing the scale and offset costs."""
    size, steps, has_offset, multiples = TYPES[kind]
    groups = x.astype(np.float64).reshape(-1, 256 // size, size)
    peak = np.abs(groups).max(axis=2)
    bottom = np.minimum(groups.min(axis=2), 0 if multiples else np.inf) if has_offset else 0 * peak
    step = (groups.max(axis=2) - bottom if has_offset else peak) / steps
    if multiples:
        # The scale may be up to one unit larger, and the offset half a unit off.
        step = step + step.max(axis=1, keepdims=True) / multiples + F16_SPACING * 127
        return step / 2 + np.abs(bottom).max(axis=1, keepdims=True) / multiples / 2
    return (step + F16_SPACING * 127) / 2 + peak * 2.0**-11


@pytest.mark.parametrize("kind", TYPES)
def test_no_group_is_worse_than_plain_rounding_at_its_worst(convert, kind):
    arrays = samples()
    result = quantize(convert, arrays, kind)
    for name, x in arrays.items():
        bound = plain_rounding_bound(x, kind)
        error = (result.values(name).astype(np.float64) - x).reshape(*bound.shape, -1)
        assert np.all(np.sqrt(np.mean(error**2, axis=2)) <= bound), name
    assert not result.values("zeros.weight").any()


@pytest.mark.parametrize("kind", [kind for kind in TYPES if not kind.startswith("iq")])
def test_typical_weights_beat_plain_rounding_on_average(convert, kind):
    """An error that is spread evenly over half a step either way has a third of the worst one's square."""
    x = samples()["gaussian.weight"]
    error = quantize(convert, {"x.weight": x}, kind).values("x.weight") - x
    size, steps, has_offset, _ = TYPES[kind]
    groups = x.reshape(-1, size)
    step = (np.ptp(groups, axis=1) if has_offset else np.abs(groups).max(axis=1)) / steps
    assert np.mean(error**2) < np.mean(step**2) / 12


@pytest.mark.parametrize("kind", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0"])
def test_no_worse_than_the_gguf_package(convert, kind):
    arrays = samples()
    result = quantize(convert, arrays, kind)
    stored = gguf.GGMLQuantizationType[kind.upper()]
    for name in ("gaussian", "heavy_tails", "uneven_groups", "uniform", "positive", "negative", "large"):
        x = arrays[f"{name}.weight"]
        theirs = gguf.dequantize(gguf.quantize(x, stored), stored)
        assert np.mean((result.values(f"{name}.weight") - x) ** 2) <= np.mean((theirs - x) ** 2), name


@pytest.mark.parametrize("kind", TYPES)
def test_the_bytes_depend_on_neither_instruction_set_nor_threads_nor_other_rows(convert, kind):
    width = 768 if TYPES[kind][3] else 96
    arrays = {name: x.reshape(-1, width) for name, x in samples().items()}
    arrays["long.weight"] = np.tile(arrays["heavy_tails.weight"][:7], (1 + 300_000 // (7 * width), 1))
    expected = quantize(convert, arrays, kind).stored
    repeats = len(arrays["long.weight"]) // 7
    assert (
        expected["long.weight"]
        == expected["long.weight"][: len(expected["long.weight"]) // repeats] * repeats
    )
    processors = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(processors)])
    try:
        assert quantize(convert, arrays, kind, env={"APRHOST_CPU_ISA": "scalar"}).stored == expected
    finally:
        os.sched_setaffinity(0, processors)


def test_q8_0_never_holds_minus_128(convert):
    for stored in quantize(convert, samples(), "q8_0").stored.values():
        assert np.frombuffer(stored, np.int8).reshape(-1, 34)[:, 2:].min() > -128


@pytest.mark.parametrize("kind", TYPES)
def test_a_weight_beyond_the_types_range_is_refused_by_name(convert, kind):
    x = np.ones((4, 256), np.float32)
    x[3, 200] = -1e11
    message = convert({"big.weight": x}, "--stage", f"quantize:type={kind},pure=true", status=5)
    assert "'big.weight'" in message and "too large" in message


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
@pytest.mark.parametrize("shape", [(4, 256), (4, 10), (256,)])
def test_a_weight_that_is_not_finite_is_refused_by_name(convert, value, shape):
    x = np.ones(shape, np.float32)
    x.flat[-1] = value
    assert "'bad.weight'" in convert({"bad.weight": x}, "--quantize", "q4_k_m", status=5)
