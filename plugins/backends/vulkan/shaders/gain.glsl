// The gain of a norm. Squares are summed twice, as they are and much reduced, since the first sum may overflow.
const float REDUCED = 1.0 / 1208925819614629174706176.0;  // 2^-80

vec2 squares_of(vec4 values) {
  precise vec4 reduced = values * REDUCED;
  precise vec2 squares = vec2(dot(values, values), dot(reduced, reduced));
  return squares;
}

float gain_of(vec2 squares, uint count, float epsilon) {
  const bool is_huge = squares.y > 1e-18;
  const float mean = (is_huge ? squares.y : squares.x) / float(count);
  return is_huge ? inversesqrt(mean) * REDUCED : inversesqrt(mean + epsilon);
}
