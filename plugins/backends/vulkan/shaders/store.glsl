// Brings a row's key and value into the form of the cache. It needs heads.glsl and workgroup.glsl.
layout(binding = 10) writeonly buffer WrittenCache { uint words[]; } written_cache[BANKS];

const uint OWN_WORDS = (VECTOR_WORDS + THREADS - 1) / THREADS;

// An invocation's share of a key and a value, which are x and y.
uvec2 encoded_words[OWN_WORDS];  // Its index, and every THREADS after that.
uvec2 encoded_scales;

vec2 elements[OWN_WORDS * PER_WORD];
vec4 element_squares = vec4(0);

void read_key_and_value(uint row, uint key_head) {
  const Head key = head_at(KEY, row, key_head);
  const Head value = head_at(VALUE, row, key_head);
  [[unroll]] for (uint i = 0; i < OWN_WORDS * PER_WORD; ++i) {
    const uint index = (i / PER_WORD * THREADS + gl_LocalInvocationIndex) * PER_WORD + i % PER_WORD;
    elements[i] = vec2(element_of(key, index), element_of(value, index));
    element_squares += vec4(square_of(key, index), square_of(value, index));
  }
}

// All invocations call it together.
void encode() {
  vec2 gains = vec2(1);
  if (has_norm(KEY) || has_norm(VALUE)) {
    const vec4 squares = workgroup_sum(has_norm(VALUE) ? element_squares : element_squares.xyxy);
    if (has_norm(KEY)) gains.x = gain_of(squares.xy, HEAD_SIZE, epsilons[KEY]);
    if (has_norm(VALUE)) gains.y = gain_of(squares.zw, HEAD_SIZE, epsilons[VALUE]);
  }
  uvec2 exponents = uvec2(0);
  [[unroll]] for (uint i = 0; i < OWN_WORDS * PER_WORD; ++i) {
    elements[i] *= gains;
    exponents = max(exponents, exponents_of(elements[i]));
  }
  exponents = uvec2(workgroup_max(vec4(exponents.xyxy)).xy);
  const bvec2 finite = lessThan(exponents, uvec2(255));

  [[unroll]] for (uint i = 0; i < OWN_WORDS; ++i) {
    const vec2 even = rounded(elements[i * PER_WORD] * gains_for(exponents));
    const vec2 odd = rounded(elements[(i + 1) * PER_WORD - 1] * gains_for(exponents));
    const uvec2 halves = uvec2(packHalf2x16(vec2(even.x, odd.x)), packHalf2x16(vec2(even.y, odd.y)));
    encoded_words[i] = mix(uvec2(0), PER_WORD == 1 ? floatBitsToUint(elements[i]) : halves, finite);
  }
  encoded_scales = uvec2(scale_bits_for(exponents.x), scale_bits_for(exponents.y));
  if (PER_WORD == 1) encoded_scales = mix(encoded_scales, floatBitsToUint(vec2(1)), finite);
}

void store(Place place, uint slot) {
  const uint thread = gl_LocalInvocationIndex;
  [[unroll]] for (uint i = 0; i < OWN_WORDS; ++i) {
    const uint word = i * THREADS + thread;
    if (word >= VECTOR_WORDS) break;
    written_cache[place.bank].words[place.start + (word / 4 * PAGE_TOKENS + slot) * 4 + word % 4] = encoded_words[i].x;
    written_cache[place.bank].words[place.start + VALUES_AT + slot * VECTOR_WORDS + word] = encoded_words[i].y;
  }
  if (thread < 2) {
    written_cache[place.bank].words[place.start + SCALES_AT + thread * PAGE_TOKENS + slot] = encoded_scales[thread];
  }
}
