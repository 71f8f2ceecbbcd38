"""A model that must be packed and cannot fit is refused before any of it is copied."""

import json
import math
import os
import re
import resource
import subprocess
from pathlib import Path

import pytest
from support import files
from support.tiny import tiny_tensors, write_tiny

MIB = 1 << 20


@pytest.mark.heavy
def test_a_model_larger_than_memory_is_refused_with_both_sizes(aprhost, tmp_path):
    sizes = dict(re.findall(r"(\w+): +(\d+) kB", Path("/proc/meminfo").read_text()))
    machine = (int(sizes["MemTotal"]) + int(sizes["SwapTotal"])) * 1024
    # The feed-forward matrices are twice the machine's size, in a sparse file that takes no room.
    width = 1 << 15
    inner = math.ceil(2 * machine / (3 * 4 * width) / 256) * 256
    model = write_tiny(tmp_path / "model", hidden_size=width, intermediate_size=inner)
    header, end = {}, 0
    for name, values in tiny_tensors(width=48).items():
        shape = [{48: width, 64: inner}.get(size, size) for size in values.shape]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [end, end + 4 * math.prod(shape)]}
        end += 4 * math.prod(shape)
    head = files.raw_safetensors(json.dumps(header).encode())
    (model / "model.safetensors").write_bytes(head)
    os.truncate(model / "model.safetensors", len(head) + end)

    # The cap keeps a build that lacks the check from taking the machine's memory.
    result = subprocess.run(
        [aprhost.path, "run", model, "-p", "the fox", "--backend", "cpu", "--weights", "packed"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB)),
        check=False,
    )
    found = re.search(r"the weights need (\d+) MiB, but only (\d+) MiB is available", result.stderr)
    assert result.returncode == 6 and found and "--weights packed" in result.stderr, result.stderr
    assert int(found[1]) * MIB == pytest.approx(end, rel=0.01)
    assert 0 < int(found[2]) * MIB <= machine
