"""APR v2 from its byte-level description, sharing nothing with the codec."""

import json
import struct
import zlib
from dataclasses import dataclass

# Keys that the apr tool refuses with another JSON type.
INTEGER_KEYS = [
    *["total_size", "param_count", "hidden_size", "num_layers", "num_heads", "num_kv_heads", "vocab_size"],
    *["intermediate_size", "max_position_embeddings", "rope_type", "head_dim"],
]
# With one of these beside the usual spelling, realizar drops all the metadata.
OTHER_SPELLINGS = {
    *["hidden_dim", "d_model", "n_embd", "num_hidden_layers", "n_layers", "n_layer", "num_attention_heads"],
    *["n_heads", "n_head", "num_key_value_heads", "n_kv_heads", "n_vocab", "ffn_dim", "intermediate_dim"],
    *["n_inner", "max_seq_len", "context_length", "n_ctx", "layer_norm_eps", "norm_eps"],
}


@dataclass
class Entry:
    type_id: int
    shape: tuple
    data: bytes


def padded(data):
    return data + bytes(-len(data) % 64)


def build(metadata, tensors, flags=0x0400, footer=True, magic=b"APR\0"):
    text = json.dumps(metadata, separators=(",", ":")).encode()
    index, data = b"", b""
    for name in sorted(tensors, key=str.encode):
        entry = tensors[name]
        index += struct.pack("<H", len(name.encode())) + name.encode()
        index += struct.pack(f"<BB{len(entry.shape)}Q", entry.type_id, len(entry.shape), *entry.shape)
        index += struct.pack("<QQ", len(data), len(entry.data))
        data += padded(entry.data)
    index_offset = 64 + len(padded(text))
    data_offset = index_offset + len(padded(index))
    head = magic + struct.pack(
        "<BBHIQIQQ", 2, 0, flags, len(tensors), 64, len(text), index_offset, data_offset
    )
    file = (
        head
        + struct.pack("<I", zlib.crc32(head + bytes(20)))
        + bytes(20)
        + padded(text)
        + padded(index)
        + data
    )
    return file + struct.pack("<I", zlib.crc32(file)) * footer


def parse(file):
    """Metadata and tensors, after every check that either upstream reader makes but that of the magic."""
    magic, major, minor, flags, count, at, size, index_offset, data_offset, crc = struct.unpack_from(
        "<4sBBHIQIQQI", file
    )
    assert magic in {b"APR\0", b"APRH"} and (major, minor, flags, at) == (2, 0, 0x0400, 64)
    assert crc == zlib.crc32(file[:40] + file[44:64])
    assert index_offset == 64 + size + -size % 64 and data_offset % 64 == 0
    assert struct.unpack("<I", file[-4:])[0] == zlib.crc32(file[:-4])
    metadata = json.loads(file[64 : 64 + size].decode())
    assert isinstance(metadata["model_type"], str) and not OTHER_SPELLINGS & metadata.keys()
    assert {"license", "data_source", "data_license", "total_size", "param_count"} <= metadata.keys()
    assert all(type(metadata[key]) is int for key in INTEGER_KEYS if key in metadata)

    tensors, at, end = {}, index_offset, data_offset
    for _ in range(count):
        (length,) = struct.unpack_from("<H", file, at)
        name, type_id, rank = struct.unpack_from(f"<{length}sBB", file, at + 2)
        *shape, offset, size = struct.unpack_from(f"<{rank + 2}Q", file, at + 4 + length)
        at += 20 + length + 8 * rank
        assert offset % 64 == 0
        tensors[name.decode()] = Entry(type_id, tuple(shape), file[data_offset + offset :][:size])
        end = max(end, data_offset + offset + size + -size % 64)
    assert list(tensors) == sorted(tensors, key=str.encode) and len(tensors) == count
    assert at <= data_offset and len(file) == end + 4
    return metadata, tensors
