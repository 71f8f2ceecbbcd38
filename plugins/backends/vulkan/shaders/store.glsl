// Brings a row's key and value into the form of the cache. It needs heads.glsl and workgroup.glsl.
layout(binding = 10) writeonly buffer WrittenCache { uint words[]; } written_cache[BANKS];

const uint OWN_WORDS = (VECTOR_WORDS + THREADS - 1) / THREADS;

// An invocation's share of a key and a value, which are x and y.
uvec2 encoded_words[OWN_WORDS];  // Its index, and every THREADS after that.
uvec2 encoded_scales;

void encode(uint row, uint key_head) {
  Head key = head_at(KEY, row, key_head);
  Head value = head_at(VALUE, row, key_head);
  if (has_norm(KEY) || has_norm(VALUE)) {
    vec4 squares = vec4(0);
    for (uint i = gl_LocalInvocationIndex; i < HEAD_SIZE; i += THREADS) {
      squares += vec4(square_of(key, i), square_of(value, i));
    }
    squares = workgroup_sum(squares);
    key.gain = gain_of(squares.xy, HEAD_SIZE, epsilons[KEY]);
    value.gain = gain_of(squares.zw, HEAD_SIZE, epsilons[VALUE]);
  }

  vec2 elements[OWN_WORDS * PER_WORD];
  uvec2 exponents = uvec2(0);
  [[unroll]] for (uint i = 0; i < OWN_WORDS * PER_WORD; ++i) {
    const uint index = (i / PER_WORD * THREADS + gl_LocalInvocationIndex) * PER_WORD + i % PER_WORD;
    elements[i] = vec2(element_of(key, index), element_of(value, index));
    exponents = max(exponents, exponents_of(elements[i]));
  }
  exponents = uvec2(workgroup_max(vec4(exponents, 0, 0)).xy);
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
