// One attention node's cache, which cache.hpp lays out. A workgroup reads one page at a time, so the index of
// a bank is dynamically uniform.
layout(constant_id = 0) const uint BANKS = 1;
layout(constant_id = 1) const uint HEAD = 64;  // The head size, rounded up to a multiple of 8.

// In words, from the start of a head's share of a page.
const uint VALUES_AT = HEAD * PAGE_TOKENS / 2;
const uint SCALES_AT = HEAD * PAGE_TOKENS;
const uint HEAD_WORDS = SCALES_AT + 2 * PAGE_TOKENS;

struct Place {
  uint bank;
  uint start;
};

Place place_of(uint page, uint bank_pages, uint key_head, uint key_head_count) {
  const uint bank = BANKS == 1 ? 0 : page / bank_pages;
  return Place(bank, ((page - bank * bank_pages) * key_head_count + key_head) * HEAD_WORDS);
}
