"""What the Vulkan memory model asks of the compiled shaders, and lavapipe would forgive."""

import re

# The numbers of SPIR-V.
CONSTANT, CONTROL_BARRIER, MEMORY_BARRIER = 43, 224, 225
DEVICE, WORKGROUP = 1, 2
ACQUIRE_RELEASE, BUFFERS = 0x8, 0x40


def barriers(path):
    """For each barrier over buffers: whether invocations meet at it, its memory scope, and its ordering."""
    words = [int(word, 16) for word in re.findall("0x[0-9a-f]+", path.read_text())]
    constants, found, at = {}, [], 5
    while at < len(words):
        code, operands = words[at] & 0xFFFF, words[at + 1 : at + (words[at] >> 16)]
        at += 1 + len(operands)
        if code == CONSTANT:
            constants[operands[1]] = operands[2]
        elif code in (CONTROL_BARRIER, MEMORY_BARRIER):
            scope, semantics = (constants[operand] for operand in operands[-2:])
            if semantics & BUFFERS:
                found.append((code == CONTROL_BARRIER, scope, semantics & 0x1F))
    return found


def test_invocations_that_share_a_buffer_release_and_acquire_it_where_they_meet(build):
    """A fence beside barrier() is not enough, since that acquires only shared memory."""
    compiled = (build / "plugin-objects/backends/vulkan").glob("*.spv.inc")
    found = {path.name.partition(".")[0]: barriers(path) for path in compiled}
    hand_over = [(True, DEVICE, ACQUIRE_RELEASE)]
    expected = {"attend": hand_over, "group": [(True, WORKGROUP, ACQUIRE_RELEASE)]}
    expected |= {name: hand_over for name in found if name.endswith("_halves")}
    assert {name: own for name, own in found.items() if own} == expected
