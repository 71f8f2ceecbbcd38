import gguf
import pytest


@pytest.fixture
def convert(aprhost, tmp_path):
    """Writes arrays to a GGUF, converts that, and gives the result's GGUFReader with `report`, the output.

    A value may also be (stored bytes, type). With `status`, gives the message of the refusal.
    """
    count = 0

    def run(arrays, *options, status=0, env=None):
        nonlocal count
        count += 1
        source, target = tmp_path / f"{count}-in.gguf", tmp_path / f"{count}-out.gguf"
        writer = gguf.GGUFWriter(source, "test")
        for name, value in arrays.items():
            array, kind = value if isinstance(value, tuple) else (value, None)
            writer.add_tensor(name, array, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        result = aprhost("convert", source, target, "--weights-only", *options, status=status, env=env)
        if status:
            assert not target.exists()
            return result.stderr
        reader = gguf.GGUFReader(target)
        reader.report = result.stdout + result.stderr
        reader.types = {t.name: t.tensor_type.name.lower() for t in reader.tensors}
        reader.stored = {t.name: t.data.tobytes() for t in reader.tensors}
        reader.values = lambda name: next(
            gguf.dequantize(t.data, t.tensor_type) for t in reader.tensors if t.name == name
        )
        return reader

    return run
