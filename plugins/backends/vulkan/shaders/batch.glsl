// The step's description, which batch.hpp lays out. `at` is where a row starts in it.
layout(binding = 3) readonly buffer Batch { uint batch[]; };

const uint ROW_WORDS = 6;
const uint PAGE_TOKENS = 64;

uint token_of(uint at) { return batch[at]; }
uint position_of(uint at) { return batch[at + 1]; }
// A sequence's window pages follow its pages.
uint page_of(uint at, uint index) { return batch[batch[at + 2] + index]; }

// The first position that attention sees from `position`. A window of zero is none.
uint window_start(uint position, uint window) {
  return window != 0 && position >= window ? position + 1 - window : 0;
}
