// One attention node's cache, which cache.hpp lays out. A workgroup reads one page at a time, so the index of
// a bank is dynamically uniform.
layout(constant_id = 0) const uint BANKS = 1;
layout(constant_id = 1) const uint HEAD_SIZE = 64;
layout(constant_id = 2) const uint TRAITS = 0;  // As in head_constants.

const uint HEAD = (HEAD_SIZE + 7) / 8 * 8;
const uint PER_WORD = 2 - TRAITS % 2;  // Elements: two of f16, or one of float32.
const uint VECTOR_WORDS = HEAD / PER_WORD;

// In words, from the start of a head's share of a page.
const uint VALUES_AT = VECTOR_WORDS * PAGE_TOKENS;
const uint SCALES_AT = 2 * VALUES_AT;
const uint HEAD_WORDS = SCALES_AT + 2 * PAGE_TOKENS;

struct Place {
  uint bank;
  uint start;
};

Place place_of(uint page, uint bank_pages, uint key_head, uint key_head_count) {
  const uint bank = BANKS == 1 ? 0 : page / bank_pages;
  return Place(bank, ((page - bank * bank_pages) * key_head_count + key_head) * HEAD_WORDS);
}
