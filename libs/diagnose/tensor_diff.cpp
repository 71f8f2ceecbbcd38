#include "libs/diagnose/tensor_diff.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/half.hpp"
#include "libs/diagnose/recording.hpp"
#include "libs/diagnose/tensor_causes.hpp"

namespace aprhost::diagnose {
namespace {

using sdk::concat;
using sdk::Tensor;

// Fewer differing rows than this share, in tensors of one type, are damage and not another quantizer's work.
constexpr double kSparseShare = 0.01;

// Of a row's length, however coarse both types are. A row of zeros is off by 1.
constexpr double kMostRounding = 0.7;
// Rounding scatters values and hardly scales them. B's fitted factor may be off 1 by this share of what
// rounding may change, and in one row by twice as much: two bits a weight give a factor of about 0.9.
constexpr double kFactorShare = 0.25;
constexpr double kLeastFactorSlack = 0.01;  // Equal values all round the same way.

// The most that storing a row in this type changes it, over its length: about five times what is usual.
double rounding_of(const sdk::TensorType& type) {
  if (type.name == "f16") return 0x1p-10;
  if (type.name == "bf16") return 0x1p-7;
  if (!type.is_quantized()) return 0x1p-21;
  return 8 * std::exp2(-8.0 * type.block_bytes / type.block_values);
}

// The numbers that a float type can hold. Two programs that compute the same values, as in a merge, may round
// each to either of its neighbours there.
struct Grid {
  // A value's number on the grid, counted from zero; empty if it is not on it.
  std::optional<int64_t> step_of(float value) const {
    const float stored = std::abs(value - offset);
    const uint32_t step = narrow(stored);
    return widen(step) == stored ? std::optional(value < offset ? -int64_t{step} : step) : std::nullopt;
  }

  bool are_neighbours(float x, float y, double noise) const {
    const std::optional<int64_t> from = step_of(x);
    const std::optional<int64_t> to = step_of(y);
    return from && to && (std::abs(*from - *to) <= 1 || std::abs(double{x} - y) <= noise);
  }

  uint32_t (*narrow)(float);
  float (*widen)(uint32_t);
  double roundoff;  // The most that rounding changes a value, over that value.
  float offset = 0;
};

constexpr Grid kBf16Grid = {[](float value) -> uint32_t { return sdk::float_to_bf16(value); },
                            [](uint32_t step) { return sdk::bf16_to_float(step); }, 0x1p-8};
// The values count, and not their type: GGUF widens norms to F32, and adds one to Gemma's.
constexpr Grid kGrids[] = {kBf16Grid,
                           {kBf16Grid.narrow, kBf16Grid.widen, kBf16Grid.roundoff, 1},
                           {[](float value) -> uint32_t { return sdk::float_to_f16(value); },
                            [](uint32_t step) { return sdk::f16_to_float(step); }, 0x1p-11},
                           {[](float value) { return std::bit_cast<uint32_t>(value); },
                            [](uint32_t step) { return std::bit_cast<float>(step); }, 0x1p-24}};

// Of two tensors of one shape.
class Gap {
 public:
  Gap(const Tensor& a, const Tensor& b)
      : a_(a), b_(b), errors_(a.row_count()), lengths_(a.row_count()), drifts_(a.row_count()) {
    if (&a.type() == &b.type()) count_bits();
    if (!a.type().is_quantized() && !b.type().is_quantized())
      grids_.assign(std::begin(kGrids), std::end(kGrids));
    if (is_decodable() && (bit_count_ != 0 || &a.type() != &b.type())) measure();
  }

  bool is_none() const {
    return is_decodable() ? value_count_ == 0 : &a_.type() == &b_.type() && bit_count_ == 0;
  }
  double relative() const { return std::sqrt(sum(errors_) / sum(lengths_)); }

  bool is_rounding() const {
    if (!is_decodable() || !not_finite_.empty()) return false;
    if (!grids_.empty()) return true;
    if (bit_count_ == 1) return false;
    const bool same_type = &a_.type() == &b_.type();
    if (same_type && a_.type().name != "f32" && (!a_.type().is_quantized() || is_sparse())) return false;
    const double allowed =
        std::min(std::hypot(rounding_of(a_.type()), rounding_of(b_.type())), kMostRounding);
    const double slack = std::max(kFactorShare * allowed, kLeastFactorSlack);
    const double average = sum(lengths_) / lengths_.size();
    for (size_t row = 0; row < errors_.size(); ++row) {
      // A row of tiny values may vanish whole, so none counts as shorter than the average.
      const double length = std::max(lengths_[row], average);
      if (errors_[row] > allowed * allowed * length || std::abs(drifts_[row]) > 2 * slack * length)
        return false;
    }
    return std::abs(sum(drifts_)) <= slack * sum(lengths_);
  }

  Finding explain(std::span<const Tensor> others_of_a) const {
    if (!is_decodable())
      return {.detail = concat("the bytes differ, and ", a_.type().name, " and ", b_.type().name,
                               " cannot both be decoded")};
    if (!not_finite_.empty()) return {.cause = "not_finite", .detail = not_finite_};
    if (bit_count_ == 1) return {.cause = "flipped_bit", .detail = concat("one bit is flipped: ", worst_)};
    if (std::optional<Finding> known = recognise_cause(a_, b_, others_of_a)) return *known;
    const bool is_local = is_sparse() || worst_error_ > sum(errors_) / 2;
    if (is_local) return {.cause = "damaged", .detail = concat("a few values differ; most of all, ", worst_)};
    return {.detail = concat("differs by ", percent(relative()), ", more than rounding between ",
                             a_.type().name, " and ", b_.type().name, " explains; most of all, ", worst_)};
  }

 private:
  static double sum(const std::vector<double>& values) {
    return std::accumulate(values.begin(), values.end(), 0.0);
  }
  bool is_decodable() const { return a_.type().decode != nullptr && b_.type().decode != nullptr; }
  bool is_sparse() const {
    return std::ranges::count_if(errors_, [](double error) { return error != 0; }) <
           kSparseShare * errors_.size();
  }

  // Counts no further than is needed to know that there is more than one.
  void count_bits() {
    std::vector<std::byte> scratch_a;
    std::vector<std::byte> scratch_b;
    convert::for_each_piece(a_, [&](uint64_t first, uint64_t count) {
      if (bit_count_ > 1) return;
      const std::byte* x = a_.rows(first, count, scratch_a);
      const std::byte* y = b_.rows(first, count, scratch_b);
      const size_t byte_count = count * a_.row_bytes();
      const bool same = std::memcmp(x, y, byte_count) == 0;
      for (size_t i = 0; !same && i < byte_count; ++i)
        bit_count_ += std::popcount(static_cast<uint8_t>(x[i] ^ y[i]));
    });
  }

  void measure() {
    const size_t width = a_.row_values();
    std::vector<float> x;
    std::vector<float> y;
    convert::for_each_piece(a_, [&](uint64_t first, uint64_t count) {
      x.resize(count * width);
      y.resize(count * width);
      a_.decode(first, x);
      b_.decode(first, y);
      for (size_t row = 0; row < count; ++row) measure_row(first + row, &x[row * width], &y[row * width]);
    });
  }

  void measure_row(uint64_t row, const float* x, const float* y) {
    const auto describe = [&](size_t i) {
      return concat(a_.shape().size() > 1 ? concat("row ", row, ", column ") : "element ", i, " is ", x[i],
                    " in A and ", y[i], " in B");
    };
    double errors = 0;
    double length = 0;
    double drift = 0;
    for (size_t i = 0, width = a_.row_values(); i < width; ++i) {
      const double error = (double{x[i]} - y[i]) * (double{x[i]} - y[i]);
      if (!std::isfinite(error)) {
        if (x[i] == y[i] || (std::isnan(x[i]) && std::isnan(y[i]))) continue;
        ++value_count_;
        if (not_finite_.empty()) not_finite_ = concat("a value is not finite: ", describe(i));
        continue;
      }
      length += double{x[i]} * x[i];
      drift += x[i] * (double{y[i]} - x[i]);
      errors += error;
      value_count_ += error != 0;
      if (error > worst_error_) {
        worst_error_ = error;
        worst_ = describe(i);
      }
    }
    errors_[row] = errors;
    lengths_[row] = length;
    drifts_[row] = drift;

    // Where a sum nearly cancels, the rounding of its terms is many steps of the small result. The terms are
    // in F32, or in the weights' own type, as when PEFT merges an adapter. A lone flipped bit is no such sum.
    const size_t width = a_.row_values();
    const double rms = std::sqrt(length / width);
    std::erase_if(grids_, [&](const Grid& grid) {
      const double noise = rms * std::max(0x1p-20, bit_count_ == 1 ? 0 : grid.roundoff);
      return !std::equal(x, x + width, y,
                         [&](float from, float to) { return grid.are_neighbours(from, to, noise); });
    });
  }

  const Tensor& a_;
  const Tensor& b_;
  std::vector<double> errors_;   // By row, the sum of the squared differences.
  std::vector<double> lengths_;  // By row, the sum of A's squares.
  std::vector<double> drifts_;   // By row, the sum of A (B - A). Over the length, B's fitted factor less 1.
  std::vector<Grid> grids_;      // On which every value of B is that of A or next to it.
  uint64_t bit_count_ = 0;       // That differ, if the types are the same.
  uint64_t value_count_ = 0;     // That differ.
  double worst_error_ = 0;
  std::string worst_;
  std::string not_finite_;
};

struct TensorVerdict {
  std::optional<Finding> finding;
  std::optional<double> rounding;
};

// The tensors of one model. With a tensor for each expert there can be more than 100,000.
class Side {
 public:
  explicit Side(std::span<const Tensor> tensors) : tensors_(tensors) {
    for (const Tensor& tensor : tensors) by_name_.emplace(tensor.name(), &tensor);
  }

  bool has(const std::string& name) const { return by_name_.contains(name); }

  const Tensor* find(const std::string& name) const {
    if (has(name)) return by_name_.at(name);
    return name == "output.weight" ? find("token_embd.weight") : nullptr;
  }

  // Those with which one of ours may have changed places: in a usual model, those of 50 layers to each side.
  std::span<const Tensor> around(const Tensor& tensor) const {
    constexpr size_t kReach = 512;
    const size_t index = &tensor - tensors_.data();
    return tensors_.first(std::min(index + kReach, tensors_.size())).subspan(index - std::min(index, kReach));
  }

 private:
  std::span<const Tensor> tensors_;
  std::map<std::string_view, const Tensor*> by_name_;
};

TensorVerdict compare_one(const std::string& name, const Side& side_a, const Side& side_b) {
  const Tensor* a = side_a.find(name);
  const Tensor* b = side_b.find(name);
  if (a == nullptr || b == nullptr)
    return {Finding{.cause = "missing", .detail = a == nullptr ? "only B has it" : "only A has it"}};
  if (a->shape() != b->shape()) {
    return {recognise_transposition(*a, *b).value_or(
        Finding{.cause = "shape",
                .detail = concat("the shape is ", sdk::to_string(a->shape()), " in A and ",
                                 sdk::to_string(b->shape()), " in B")})};
  }
  const Gap gap(*a, *b);
  TensorVerdict outcome;
  if (!gap.is_none() && gap.is_rounding()) outcome.rounding = gap.relative();
  if (!gap.is_none() && !outcome.rounding) outcome.finding = gap.explain(side_a.around(*a));
  if (outcome.finding && a->name() != b->name()) {
    outcome.finding = {
        .cause = "tied",
        .detail = concat(a->name() != name ? "A" : "B",
                         " has no such tensor and uses its embedding, which holds other values")};
  }
  b->evict(0, b->row_count());
  return outcome;
}

// The embeddings, the layers by number, then the output.
bool comes_before(const Tensor& a, const Tensor& b) {
  const auto part = [](const std::string& name) {
    if (name.find_first_of("0123456789") != std::string::npos) return 1;
    return name.find("emb") != std::string::npos ? 0 : 2;
  };
  if (part(a.name()) != part(b.name())) return part(a.name()) < part(b.name());
  return ::strverscmp(a.name().c_str(), b.name().c_str()) < 0;
}

}  // namespace

TensorComparison compare_tensors(std::span<const Tensor> a, std::span<const Tensor> b,
                                 const convert::Progress& progress) {
  const Side side_a(a);
  const Side side_b(b);
  std::vector<Tensor> all(a.begin(), a.end());
  for (const Tensor& tensor : b) {
    if (!side_a.has(tensor.name())) all.push_back(tensor);
  }
  std::ranges::sort(all, comes_before);
  std::vector<TensorVerdict> outcomes(all.size());
  convert::for_each_tensor(all, "comparing", progress,
                           [&](size_t i) { outcomes[i] = compare_one(all[i].name(), side_a, side_b); });

  TensorComparison result;
  std::map<std::string, size_t> counts;  // By cause.
  for (size_t i = 0; i < all.size(); ++i) {
    const TensorVerdict& outcome = outcomes[i];
    ++(outcome.finding ? result.differing_count
                       : (outcome.rounding ? result.rounded_count : result.same_count));
    if (outcome.rounding.value_or(0) > result.largest_rounding) {
      result.largest_rounding = *outcome.rounding;
      result.most_rounded = all[i].name();
    }
    if (outcome.finding && counts[outcome.finding->cause]++ == 0) {
      result.findings.push_back({"tensor", outcome.finding->cause, all[i].name(), outcome.finding->detail});
    }
  }
  for (Finding& finding : result.findings) {
    if (const size_t more = counts[finding.cause] - 1)
      finding.detail += concat(" (and ", more, " more like it)");
  }
  return result;
}

}  // namespace aprhost::diagnose
