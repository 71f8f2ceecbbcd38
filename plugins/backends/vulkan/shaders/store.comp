#version 450
// Normalises and turns a key, and writes it and its value to the cache. A workgroup for each row and head.
#define THREADS 64
#include "workgroup.glsl"
#include "heads.glsl"
#include "store.glsl"

void main() {
  const uint at = rows_at + gl_WorkGroupID.x * ROW_WORDS;
  const uint page = page_of(at, table_offset + position_of(at) / PAGE_TOKENS);
  read_key_and_value(gl_WorkGroupID.x, gl_WorkGroupID.y);
  encode();
  store(place_of(page, bank_pages, gl_WorkGroupID.y, key_head_count), position_of(at) % PAGE_TOKENS);
}
