"""What the apr tool and realizar make of an APR file, from a reading of their source.

They know one network: RMS norms, attention with plain RoPE, and a SwiGLU feed-forward. They ignore every
key and tensor that they have no use for.
"""

import gguf
import numpy as np

from support import apr

# The ids that all their readers take for the same type. The apr tool has its own meanings for 3 to 9.
AGREED_TYPES = {0: "F32", 1: "F16", 12: "Q4_K", 14: "Q6_K", 30: "BF16"}
HALVES_IF_NAMED = ("qwen", "phi", "gemma")
LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def refuses(path):
    """Their most lenient loader checks nothing but this."""
    return path.read_bytes()[:4] not in {b"APR\0", b"APR1", b"APR2"}


class Network:
    def __init__(self, path):
        self.keys, entries = apr.parse(path.read_bytes())
        assert {entry.type_id for entry in entries.values()} <= AGREED_TYPES.keys()
        self.tensors = {
            name: gguf.dequantize(
                np.frombuffer(entry.data, np.uint8), gguf.GGMLQuantizationType[AGREED_TYPES[entry.type_id]]
            ).reshape(entry.shape)
            for name, entry in entries.items()
        }
        # One loader obeys rope_type, and the other goes by the architecture.
        self.halves = any(name in self.keys["architecture"] for name in HALVES_IF_NAMED)
        assert self.keys.get("rope_type", 2 * self.halves) == 2 * self.halves

    def find(self, *names):
        return next((self.tensors[name] for name in names if name in self.tensors), None)

    def of_layer(self, layer, name, part="weight"):
        return self.find(f"model.layers.{layer}.{LAYER_NAMES[name]}.{part}", f"blk.{layer}.{name}.{part}")

    def norm(self, x, weight):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + self.keys["rms_norm_eps"]) * weight

    def heads(self, x, layer, name, count):
        """[heads, positions, head size], with each head repeated for those that share it."""
        x = x @ self.of_layer(layer, name).T
        if (bias := self.of_layer(layer, name, "bias")) is not None:
            x = x + bias
        return np.repeat(x.reshape(len(x), count, -1).swapaxes(0, 1), self.keys["num_heads"] // count, 0)

    def turned(self, x, norm):
        x = x if norm is None else self.norm(x, norm)
        pairs = x.shape[-1] // 2
        angles = np.arange(x.shape[1])[:, None] * self.keys["rope_theta"] ** (-np.arange(pairs) / pairs)
        first, second = (x[..., :pairs], x[..., pairs:]) if self.halves else (x[..., ::2], x[..., 1::2])
        turned = (first + 1j * second) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    def attend(self, x, layer):
        shared = self.keys.get("num_kv_heads", self.keys["num_heads"])
        q = self.turned(
            self.heads(x, layer, "attn_q", self.keys["num_heads"]), self.of_layer(layer, "attn_q_norm")
        )
        k = self.turned(self.heads(x, layer, "attn_k", shared), self.of_layer(layer, "attn_k_norm"))
        scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])
        weights = np.tril(np.exp(scores - scores.max(-1, keepdims=True)))
        mixed = weights / weights.sum(-1, keepdims=True) @ self.heads(x, layer, "attn_v", shared)
        return mixed.swapaxes(0, 1).reshape(len(x), -1) @ self.of_layer(layer, "attn_output").T

    def logits(self, ids):
        x = self.find("model.embed_tokens.weight", "token_embd.weight")[ids].astype(np.float64)
        for layer in range(self.keys["num_layers"]):
            x = x + self.attend(self.norm(x, self.of_layer(layer, "attn_norm")), layer)
            h = self.norm(x, self.of_layer(layer, "ffn_norm"))
            gate, up = (h @ self.of_layer(layer, name).T for name in ("ffn_gate", "ffn_up"))
            x = x + gate / (1 + np.exp(-gate)) * up @ self.of_layer(layer, "ffn_down").T
        x = self.norm(x, self.find("model.norm.weight", "output_norm.weight"))
        return x @ self.find("lm_head.weight", "output.weight").T
