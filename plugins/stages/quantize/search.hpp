// The search for scales. Each instruction set's file includes it once, after defining APRHOST_ISA and, in
// that namespace, the vector types and their few operations.
//
// One group of values lies in each lane, and no sum crosses lanes, so the result does not depend on their
// number. A trial stretches the group over the levels in one way and rounds. For those roundings the best
// scale (and offset) and its error follow from two or three sums, by least squares. The best trial wins.
// Where scales are stored as small integers, the integers on both sides are then tried on the values
// themselves.
#pragma once

#include "aprhost/sdk/blocks.hpp"
#include "scheme.hpp"

namespace aprhost::quantize::APRHOST_ISA {
namespace {

constexpr int kLanes = sizeof(Floats) / sizeof(float);
constexpr int kRefinements = 2;
constexpr float kEmphasis = 0.8F;

Floats all(float x) { return x - Floats{}; }
Ints bits(Floats x) { return reinterpret_cast<Ints>(x); }
Floats from_bits(Ints x) { return reinterpret_cast<Floats>(x); }
Floats magnitude(Floats x) { return from_bits(bits(x) & INT32_MAX); }
Floats clamp(Floats x, float least, float most) { return lesser(greater(x, all(least)), all(most)); }

// Zero for what is too small to matter, so that no product overflows.
Floats inverse(Floats x) {
  const Ints usable = magnitude(x) > 1e-18F;
  return usable ? 1 / (usable ? x : all(1)) : Floats{};
}

// The nearest number that f16 holds. Where those are sparse, below 2^-14, the next one away from zero: a
// scale that came out too small would cut off the largest values.
Floats as_half(Floats x) {
  const Floats size = magnitude(x);
  const Floats shifter = greater(from_bits(bits(size) & 0x7F800000), all(0x1p-14F)) * 0x1p13F;
  const Floats rounded = (size < 0x1p-14F ? size + 0x1.fp-26F : size) + shifter - shifter;
  return x < 0 && rounded > 0 ? -rounded : rounded;
}

struct EvenLevels {
  Floats level(Floats x) const { return nearest(lesser(greater(x, lowest), highest)); }
  Ints index(Floats x) const { return __builtin_convertvector(level(x) - lowest, Ints); }

  Floats lowest;
  Floats highest;
};

// A binary search through the points halfway between IQ4's levels.
struct Iq4Levels {
  constexpr Iq4Levels() {
    for (int depth = 0; depth < 4; ++depth) {
      for (int node = 0; node < 1 << depth; ++node) {
        const int above = (2 * node + 1) * (8 >> depth);
        borders[depth][node] = static_cast<float>(sdk::kIq4Levels[above - 1] + sdk::kIq4Levels[above]) / 2;
      }
    }
    for (int i = 0; i < 16; ++i) levels[i % 2][i / 2] = sdk::kIq4Levels[i];
  }

  // A comparison that holds gives -1.
  Ints pair(Floats x) const {
    Ints node = -(x > borders[0][0]);
    for (int depth = 1; depth < 3; ++depth) node = node + node - (x > look_up(borders[depth], node));
    return node;
  }
  Floats level(Floats x) const {
    const Ints node = pair(x);
    return x > look_up(borders[3], node) ? look_up(levels[1], node) : look_up(levels[0], node);
  }
  Ints index(Floats x) const {
    const Ints node = pair(x);
    return node + node - (x > look_up(borders[3], node));
  }

  float borders[4][8] = {};
  float levels[2][8] = {};
};

// value = scale * level + offset
struct Line {
  Floats scale;
  Floats offset;
};

// kLanes groups of kSize values, and the best line found for each.
template <int kSize, bool kOffset, class Grid>
class Groups {
 public:
  void fit(const Scheme& scheme, const Grid& grid, const float* values, const float* importance) {
    load(values, importance);
    best_gain_ = all(-1);
    if constexpr (kOffset) {
      fit_with_offset(scheme, grid);
    } else {
      fit_through_zero(scheme, grid);
    }
  }

  const Line& line() const { return line_; }

  // The scale and offset as multiples of the block's units. The offset makes up for the scale's rounding.
  Line round_to_multiples(const Scheme& scheme, const Grid& grid, Line unit) const {
    const auto multiple = [&](Floats exact, float side) {
      return nearest(clamp(exact + side, scheme.lowest_multiple, scheme.highest_multiple));
    };
    const Line per_unit = {inverse(unit.scale), inverse(unit.offset)};
    Line best = Line();
    Floats least_error = all(__builtin_inff());
    for (int trial = 0; trial < (kOffset ? 4 : 2); ++trial) {
      Line tried = {multiple(line_.scale * per_unit.scale, trial % 2 == 0 ? -0.5F : 0.5F), Floats{}};
      if constexpr (kOffset) {
        const Floats offset = line_.offset + (line_.scale - tried.scale * unit.scale) * mean_level_;
        tried.offset = multiple(offset * per_unit.offset, trial < 2 ? -0.5F : 0.5F);
      }
      const Floats error = error_of(grid, {tried.scale * unit.scale, tried.offset * unit.offset});
      const Ints better = error < least_error;
      best = {better ? tried.scale : best.scale, better ? tried.offset : best.offset};
      least_error = lesser(error, least_error);
    }
    return best;
  }

  // Rounds each value to its level on `line`.
  void store(const Grid& grid, Line line, uint8_t* indices) const {
    const Floats per_scale = inverse(line.scale);
    for (int i = 0; i < kSize; i += 4) {
      Ints four = {};
      for (int j = 0; j < 4; ++j) four |= grid.index(centred(i + j, line) * per_scale) << (8 * j);
      for (int lane = 0; lane < kLanes; ++lane) {
        const int32_t word = four[lane];
        __builtin_memcpy(indices + lane * kSize + i, &word, sizeof word);
      }
    }
  }

 private:
  // Errors in large values count more: a model suffers more from those than their squares suggest.
  void load(const float* values, const float* importance) {
    least_ = most_ = gather(values, kSize);
    Floats sum = {};
    for (int i = 0; i < kSize; ++i) {
      x_[i] = gather(values + i, kSize);
      least_ = lesser(x_[i], least_);
      most_ = greater(x_[i], most_);
      sum += magnitude(x_[i]);
    }
    const Floats per_mean = inverse(sum) * (kSize * kEmphasis);
    for (int i = 0; i < kSize; ++i) weight_[i] = 1 + magnitude(x_[i]) * per_mean;
    if (importance == nullptr) return;
    for (int i = 0; i < kSize; ++i) weight_[i] *= gather(importance + i, kSize);
  }

  Floats centred(int i, Line line) const { return kOffset ? x_[i] - line.offset : x_[i]; }

  Floats error_of(const Grid& grid, Line line) const {
    const Floats per_scale = inverse(line.scale);
    Floats error = {};
    for (int i = 0; i < kSize; ++i) {
      const Floats x = centred(i, line);
      const Floats miss = x - grid.level(x * per_scale) * line.scale;
      error += weight_[i] * miss * miss;
    }
    return error;
  }

  // `gain` is how much of the values' weighted sum of squares the line explains.
  Ints keep_if_better(Line line, Floats gain) {
    const Ints better = gain > best_gain_;
    line_ = {better ? line.scale : line_.scale, better ? line.offset : line_.offset};
    best_gain_ = greater(gain, best_gain_);
    return better;
  }

  void try_through_zero(const Grid& grid, Floats per_scale) {
    Floats xq = {};
    Floats qq = {};
    for (int i = 0; i < kSize; ++i) {
      const Floats q = grid.level(x_[i] * per_scale);
      const Floats weighted = weight_[i] * q;
      xq += weighted * x_[i];
      qq += weighted * q;
    }
    const Floats scale = xq / greater(qq, all(1));
    keep_if_better({scale, Floats{}}, scale * xq);
  }

  // The levels reach further below zero than above, so that is where the largest value goes.
  void fit_through_zero(const Scheme& scheme, const Grid& grid) {
    const Floats per_peak = inverse(most_ > -least_ ? most_ : least_);
    line_ = Line();
    for (int trial = 0; trial < scheme.overshoot.count; ++trial) {
      const float overshoot = scheme.overshoot.first + scheme.overshoot.step * trial;
      try_through_zero(grid, per_peak * (scheme.lowest - overshoot));
      if (scheme.levels == Levels::kIq4) try_through_zero(grid, per_peak * (scheme.highest + overshoot));
    }
  }

  // The values' weighted mean is taken out first, so that the sums do not cancel.
  struct Centre {
    Floats per_weight;
    Floats mean;
    Floats weighted[kSize];  // weight * (x - mean)
    Floats highest_offset;
  };

  void try_with_offset(const Grid& grid, const Centre& centre, Line trial) {
    const Floats per_scale = inverse(trial.scale);
    Floats q_sum = {};
    Floats xq = {};
    Floats qq = {};
    for (int i = 0; i < kSize; ++i) {
      const Floats q = grid.level((x_[i] - trial.offset) * per_scale);
      const Floats weighted = weight_[i] * q;
      q_sum += weighted;
      xq += centre.weighted[i] * q;
      qq += weighted * q;
    }
    const Floats mean_level = q_sum * centre.per_weight;
    const Floats spread = qq - q_sum * mean_level;  // At least 1/2 unless all levels are the same.
    const Floats scale = xq / greater(spread, all(0.25F));
    const Floats offset = centre.mean - scale * mean_level;
    const Ints valid = spread > 0.25F && offset <= centre.highest_offset;
    mean_level_ = keep_if_better({scale, offset}, valid ? scale * xq : all(-1)) ? mean_level : mean_level_;
  }

  // Each end of the range is varied by itself. Then the best line is taken as a trial, which can only help.
  void fit_with_offset(const Scheme& scheme, const Grid& grid) {
    Centre centre;
    Floats weight_sum = {};
    Floats x_sum = {};
    for (int i = 0; i < kSize; ++i) {
      weight_sum += weight_[i];
      x_sum += weight_[i] * x_[i];
    }
    centre.per_weight = 1 / weight_sum;
    centre.mean = x_sum * centre.per_weight;
    for (int i = 0; i < kSize; ++i) centre.weighted[i] = weight_[i] * (x_[i] - centre.mean);
    // Multiples can only express offsets of one sign.
    centre.highest_offset = all(scheme.highest_multiple == 0 ? kMaxMagnitude : 0);

    const Floats bottom = lesser(least_, centre.highest_offset);
    const Floats range = most_ - bottom;
    line_ = {range / static_cast<float>(scheme.highest), bottom};
    mean_level_ = Floats{};
    const Sweep sweep = scheme.overshoot;
    for (int trial = 0; trial < sweep.count * sweep.count; ++trial) {
      const int row = trial / sweep.count;
      const float below = sweep.first + sweep.step * row;
      const float above = sweep.first + sweep.step * (trial % sweep.count);
      const Floats scale = range * (1 / (scheme.highest + below + above));
      try_with_offset(grid, centre, {scale, bottom + scale * below});
    }
    for (int round = 0; round < kRefinements; ++round) try_with_offset(grid, centre, line_);
  }

  Floats x_[kSize];
  Floats weight_[kSize];
  Floats least_;
  Floats most_;
  Line line_;
  Floats mean_level_;
  Floats best_gain_;
};

void put(Line line, int first_group, Codes& codes) {
  __builtin_memcpy(codes.scales + first_group, &line.scale, sizeof line.scale);
  __builtin_memcpy(codes.offsets + first_group, &line.offset, sizeof line.offset);
}

// The number of the greatest magnitude; of equals, the first.
float peak(const float* numbers, int count) {
  float found = 0;
  for (int i = 0; i < count; ++i)
    found = __builtin_fabsf(numbers[i]) > __builtin_fabsf(found) ? numbers[i] : found;
  return found;
}

template <int kSize, bool kOffset, class Grid>
void search_groups(const Scheme& scheme, const Grid& grid, const float* values, const float* importance,
                   Codes& codes) {
  constexpr int kGroups = kSpanValues / kSize;
  Groups<kSize, kOffset, Grid> batches[kGroups / kLanes];
  for (int group = 0; group < kGroups; group += kLanes) {
    auto& batch = batches[group / kLanes];
    batch.fit(scheme, grid, values + group * kSize,
              importance == nullptr ? nullptr : importance + group * kSize);
    if (scheme.highest_multiple != 0) {
      put(batch.line(), group, codes);
      continue;
    }
    const Line line = {as_half(batch.line().scale), as_half(batch.line().offset)};
    batch.store(grid, line, codes.values + group * kSize);
    put(line, group, codes);
  }
  if (scheme.highest_multiple == 0) return;

  const float furthest = kOffset ? scheme.highest_multiple : scheme.lowest_multiple;
  codes.scale_unit = as_half(all(peak(codes.scales, kGroups) / furthest))[0];
  codes.offset_unit = as_half(all(-peak(codes.offsets, kGroups) / furthest))[0];
  const Line unit = {all(codes.scale_unit), all(-codes.offset_unit)};
  for (int group = 0; group < kGroups; group += kLanes) {
    const auto& batch = batches[group / kLanes];
    const Line multiples = batch.round_to_multiples(scheme, grid, unit);
    batch.store(grid, {multiples.scale * unit.scale, multiples.offset * unit.offset},
                codes.values + group * kSize);
    put(multiples, group, codes);
  }
}

}  // namespace

void search(const Scheme& scheme, const float* values, const float* importance, Codes& codes) {
  static constexpr Iq4Levels kIq4;
  const EvenLevels even = {all(scheme.lowest), all(scheme.highest)};
  const bool small = scheme.group_values == 16;
  switch (scheme.levels) {
    case Levels::kIq4: return search_groups<32, false>(scheme, kIq4, values, importance, codes);
    case Levels::kSigned:
      return small ? search_groups<16, false>(scheme, even, values, importance, codes)
                   : search_groups<32, false>(scheme, even, values, importance, codes);
    case Levels::kOffset:
      return small ? search_groups<16, true>(scheme, even, values, importance, codes)
                   : search_groups<32, true>(scheme, even, values, importance, codes);
  }
}

}  // namespace aprhost::quantize::APRHOST_ISA
