// What the shaders of gated_delta share.
#include "state.glsl"

layout(constant_id = 1) const uint KEY_SIZE = 1;
layout(constant_id = 2) const uint VALUE_SIZE = 1;

// As in recurrence.cpp.
layout(push_constant) uniform Arguments {
  Window window;
  uint head_count;
  uint key_head_count;
  uint key_stride;
  uint value_stride;
  uint stride;  // Of the result.
  uint gates_stride;
  uint k_offset;  // Where k and v start in a row of their buffers.
  uint v_offset;
  float scale;
  float epsilon;
  float norm_epsilon;
};

Slot head_in_slot(uint slot, uint head) {
  const Slot whole = slot_of(window, slot, head_count * KEY_SIZE * VALUE_SIZE);
  return Slot(whole.bank, whole.start + head * KEY_SIZE * VALUE_SIZE);
}

// In the WY form, rows go in tiles, and each tile is cut into pieces that end at the rows that save a state. With S
// the state before a piece, and a row of K, Q and V for each of its rows:
//
//   R = V - decays * K S
//   results = decays * Q S + mixer R
//   S = the last of decays * S + K' (tails * solver R)
//
// A tile's *keys* are its normalised K and then Q, in rows of QUADS vec4. Its *factors* for a head are the rows of
// the solver and then of the mixer, and for each row its decay from before its piece, its tail until after its
// piece, the end of its piece, and the slot that receives the state there.
const uint TILE = 16;
const uint QUADS = (KEY_SIZE + 31) / 32 * 8;
const uint FACTOR_QUADS = 2 * TILE * TILE / 4 + TILE;
