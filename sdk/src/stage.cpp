#include "aprhost/sdk/stage.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "aprhost/sdk/half.hpp"

namespace aprhost::sdk {
namespace {

// Rows are decoded in pieces of about this size, which stay in the processor's cache.
constexpr uint64_t kPieceValues = 1 << 14;

template <class Narrow>
void store_halves(const TensorType& type, std::span<const float> values, std::byte* out, Narrow narrow,
                  float overflow) {
  const auto overflows = [=](float value) {
    return std::abs(value) >= overflow && std::abs(value) < INFINITY;
  };
  unsigned overflow_count = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t half = narrow(values[i]);
    std::memcpy(out + i * sizeof half, &half, sizeof half);
    overflow_count += overflows(values[i]);
  }
  if (overflow_count > 0) {
    fail(Status::kCheckFailed, "the value ", *std::ranges::find_if(values, overflows), " is too large for ",
         type.name);
  }
}

}  // namespace

StageOptions::StageOptions(std::span<const aprh_stage_option> options,
                           std::span<const std::string_view> known) {
  for (const aprh_stage_option& option : options) {
    if (std::ranges::count(known, view(option.name)) == 0) {
      fail(Status::kBadArgument, "unknown option '", view(option.name), "'; ",
           known.empty() ? "it takes none" : "the options are ", join(known));
    }
    options_.push_back({std::string(view(option.name)), std::string(view(option.value))});
  }
}

std::optional<std::string> StageOptions::find(std::string_view name) const {
  const std::vector<std::string> values = all(name);
  return values.empty() ? std::nullopt : std::optional(values.back());
}

std::string StageOptions::require(std::string_view name) const {
  if (auto value = find(name)) return *value;
  fail(Status::kBadArgument, "the option '", name, "' is needed");
}

std::vector<std::string> StageOptions::all(std::string_view name) const {
  std::vector<std::string> values;
  for (const StageOption& option : options_) {
    if (option.name == name) values.push_back(option.value);
  }
  return values;
}

Tensor map_rows(const Tensor& source, const TensorType& type, RowFunction function) {
  if (source.type().decode == nullptr) {
    fail(Status::kCannotLoad, "tensor '", source.name(), "' has type ", source.type().name,
         ", which cannot be decoded");
  }
  const auto read = [source, &type, function = std::move(function)](uint64_t first_row, uint64_t row_count,
                                                                    std::byte* out) {
    const uint64_t width = source.row_values();
    const uint64_t step = std::max<uint64_t>(kPieceValues / width, 1);
    // One read of the source, since a view such as a transposition is slow in small pieces.
    std::vector<std::byte> scratch;
    const std::byte* rows = source.rows(first_row, row_count, scratch);
    std::vector<float> buffer(std::min(step, row_count) * width);
    with_subject(concat("tensor '", source.name(), "'"), [&] {
      for (uint64_t done = 0; done < row_count; done += step) {
        const std::span values(buffer.data(), std::min(step, row_count - done) * width);
        source.type().decode(rows + done * source.row_bytes(), values);
        function(first_row + done, values, out + done * type.bytes(width));
      }
    });
  };
  const auto evict = [source](uint64_t first_row, uint64_t row_count) { source.evict(first_row, row_count); };
  return {source.name(), type, source.shape(), {.read = read, .evict = evict}};
}

void store_floats(const TensorType& type, std::span<const float> values, std::byte* out) {
  // Each limit lies halfway between the type's largest number and the next power of two.
  if (type.name == "f16")
    return store_halves(
        type, values, out, [](float x) { return float_to_f16(x); }, 65520.0F);
  if (type.name == "bf16")
    return store_halves(
        type, values, out, [](float x) { return float_to_bf16(x); }, 0x1.ffp127F);
  if (type.name != "f32") fail(Status::kBadArgument, type.name, " is not one of f32, f16 and bf16");
  std::ranges::copy(std::as_bytes(values), out);
}

}  // namespace aprhost::sdk
