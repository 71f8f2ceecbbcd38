"""The cast stage, against NumPy and the `gguf` package."""

import gguf
import numpy as np
import pytest

Type = gguf.GGMLQuantizationType
MATRIX = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)
PACKED = (gguf.quantize(MATRIX, Type.Q4_1), Type.Q4_1)


def test_narrowing_rounds_to_nearest_even(convert):
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.stack([ties, -ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(1e9))])
    x[0, :3] = np.inf, -np.inf, 65519
    assert convert({"x": x}, "--stage", "cast:type=f16").stored["x"] == x.astype(np.float16).tobytes()
    assert convert({"x": x}, "--stage", "cast:type=bf16").stored["x"] == gguf.quantize(x, Type.BF16).tobytes()


@pytest.mark.parametrize(("kind", "value"), [("f16", 65520), ("f16", -1e6), ("bf16", 3.4e38)])
def test_a_value_that_would_become_infinite_is_refused_by_name(convert, kind, value):
    message = convert({"big": np.full((2, 2), value, np.float32)}, "--stage", f"cast:type={kind}", status=5)
    assert "'big'" in message and f"too large for {kind}" in message


def test_dequantizing_is_exact(convert):
    result = convert({"x": PACKED}, "--stage", "cast")
    assert result.stored["x"] == gguf.dequantize(*PACKED).tobytes()
    assert result.fields["general.file_type"].contents() == gguf.LlamaFileType.ALL_F32
    assert "1 tensor from q4_1 to f32" in result.report


@pytest.mark.parametrize(
    ("options", "changed"),
    [
        ("", "a b packed"),
        (",from=float", "a b"),
        (",from=quantized", "packed"),
        (",tensors=a,tensors=p*", "a packed"),
    ],
)
def test_only_the_chosen_tensors_change(convert, options, changed):
    arrays = {"a": MATRIX, "b": MATRIX, "packed": PACKED, "vector": MATRIX[0], "ids": MATRIX.astype(np.int32)}
    types = convert(arrays, "--stage", f"cast:type=f16{options}").types
    assert [name for name, kind in types.items() if kind == "f16"] == changed.split()
