#include "libs/convert/finite.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <map>
#include <optional>

#include "aprhost/sdk/blocks.hpp"
#include "aprhost/sdk/error.hpp"
#include "libs/model/layout.hpp"

namespace aprhost::convert {
namespace {

using sdk::Tensor;

// Where a block has its f16 scales, which are all that can make it not finite. Most have one, at the start.
struct ScalePlaces {
  std::string_view type;
  uint32_t offset;
  uint32_t count;
};

constexpr ScalePlaces kScalePlaces[] = {
    {"q4_1", 0, 2},
    {"q5_1", 0, 2},
    {"q2_k", offsetof(sdk::BlockQ2K, scale), 2},
    {"q3_k", offsetof(sdk::BlockQ3K, scale), 1},
    {"q4_k", 0, 2},
    {"q5_k", 0, 2},
    {"q6_k", offsetof(sdk::BlockQ6K, scale), 1},
};

template <class Bits>
bool lacks_full_exponent(const std::byte* bytes, uint64_t count, Bits exponent,
                         uint64_t stride = sizeof(Bits)) {
  Bits found = 0;
  for (uint64_t i = 0; i < count; ++i) {
    Bits bits;
    std::memcpy(&bits, bytes + i * stride, sizeof bits);
    found |= (bits & exponent) == exponent;
  }
  return found == 0;
}

// Spares a type that can be decoded its decoding.
bool is_plainly_finite(const sdk::TensorType& type, const std::byte* bytes, uint64_t count) {
  if (type.name == "f32") return lacks_full_exponent<uint32_t>(bytes, count, 0x7F800000);
  if (type.name == "bf16") return lacks_full_exponent<uint16_t>(bytes, count, 0x7F80);
  if (type.name == "f16") return lacks_full_exponent<uint16_t>(bytes, count, 0x7C00);
  const auto* listed = std::ranges::find(kScalePlaces, type.name, &ScalePlaces::type);
  const ScalePlaces scales = listed != std::end(kScalePlaces) ? *listed : ScalePlaces{type.name, 0, 1};
  for (uint32_t i = 0; i < scales.count; ++i) {
    const std::byte* first = bytes + scales.offset + i * sizeof(uint16_t);
    if (!lacks_full_exponent<uint16_t>(first, count / type.block_values, 0x7C00, type.block_bytes))
      return false;
  }
  return true;
}

struct FiniteRows {
  void operator()(uint64_t first_row, uint64_t row_count, std::byte* out) const {
    made.read(first_row, row_count, out);
    if (is_plainly_finite(made.type(), out, row_count * made.row_values())) return;
    std::vector<float> values(made.row_values());
    for (uint64_t i = 0; i < row_count; ++i) {
      made.type().decode(out + i * made.row_bytes(), values);
      check_row(first_row + i, values);
    }
  }

  void check_row(uint64_t row, std::span<const float> values) const {
    std::vector<float> before;
    for (size_t i = 0; i < values.size(); ++i) {
      if (std::isfinite(values[i])) continue;
      if (given && before.empty()) {
        before.resize(values.size());
        given->decode(row, before);
      }
      if (given && before[i] == values[i]) continue;
      sdk::fail(sdk::Status::kCheckFailed, "tensor '", made.name(), "' ", origin, " is not finite: it has ",
                std::isnan(values[i]) ? "NaN" : "infinity", " in row ", row);
    }
  }

  Tensor checked() const {
    return {made.name(),
            made.type(),
            made.shape(),
            {.read = *this, .evict = std::bind_front(&Tensor::evict, made)}};
  }

  std::string origin;
  std::optional<Tensor> given;
  Tensor made;
};

}  // namespace

void require_finite_weights(sdk::Container& source, const model::Settings& settings) {
  for (Tensor& tensor : source.tensors) {
    if (tensor.type().decode != nullptr &&
        model::left_out_part(tensor.name(), source.dialect, settings).empty())
      tensor = FiniteRows{.origin = "of the source", .made = tensor}.checked();
  }
}

void require_finite(const std::string& stage, const sdk::Container& given, sdk::Container& made) {
  std::map<std::string_view, const Tensor*> inputs;
  for (const Tensor& tensor : given.tensors) inputs[tensor.name()] = &tensor;
  for (Tensor& tensor : made.tensors) {
    if (tensor.type().decode == nullptr) continue;
    FiniteRows rows{.origin = sdk::concat("from stage '", stage, "'"), .made = tensor};
    const auto found = inputs.find(tensor.name());
    if (found != inputs.end() && found->second->shape() == tensor.shape()) {
      const Tensor* input = found->second;
      if (tensor.data() != nullptr && tensor.data() == input->data() && &tensor.type() == &input->type())
        continue;
      if (input->type().decode != nullptr) rows.given = *input;
    }
    tensor = rows.checked();
  }
}

}  // namespace aprhost::convert
