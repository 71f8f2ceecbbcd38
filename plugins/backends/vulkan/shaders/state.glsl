// The state slots of one node, and how the rows of a dispatch use them. A *run* is the rows that it has of one
// sequence. A workgroup reads one slot at a time, so the index of a bank is dynamically uniform.
#extension GL_EXT_control_flow_attributes : require
#include "batch.glsl"

layout(constant_id = 0) const uint BANKS = 1;

layout(binding = 10) buffer States { float values[]; } states[BANKS];

const uint NO_STATE = 0xFFFFFFFFu;

// As in recurrence.cpp. It is the first of a shader's arguments.
struct Window {
  uint rows_at;
  uint first_row;  // Among those of the batch.
  uint row_count;
  uint runs_at;
  uint bank_slots;
  uint spare_before;  // Holds the state of a sequence that the dispatch before has not finished.
  uint spare_after;
};

// The rows of its run that come before a row.
uint run_offset_of(Window window, uint row) { return min(batch[window.rows_at + row * ROW_WORDS + 5], row); }

// Of the row's run.
uint start_state_of(Window window, uint row) {
  const uint at = window.rows_at + row * ROW_WORDS;
  const uint slot = batch[at + 3];
  if (batch[at + 5] <= row) return slot;
  const uint before = batch[window.rows_at - ROW_WORDS + 4];
  return before != NO_STATE ? before : window.spare_before;
}

uint end_state_of(Window window, uint row) {
  const uint slot = batch[window.rows_at + row * ROW_WORDS + 4];
  return slot == NO_STATE && row + 1 == window.row_count ? window.spare_after : slot;
}

// Where the batch's run `index` starts and ends in the dispatch. It may have no rows there.
uvec2 run_of(Window window, uint index) {
  const uvec2 rows = uvec2(batch[window.runs_at + index], batch[window.runs_at + index + 1]);
  return clamp(rows, window.first_row, window.first_row + window.row_count) - window.first_row;
}

// A slot's values are states[bank].values[start] and those after it.
struct Slot {
  uint bank;
  uint start;
};

Slot slot_of(Window window, uint slot, uint slot_values) {
  const uint bank = BANKS == 1 ? 0 : slot / window.bank_slots;
  return Slot(bank, (slot - bank * window.bank_slots) * slot_values);
}
