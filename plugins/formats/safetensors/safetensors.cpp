#include "plugins/formats/safetensors/safetensors.hpp"

#include <algorithm>

#include "aprhost/sdk/format.hpp"
#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/text.hpp"

namespace aprhost::formats {

bool SafeTensors::is_portable(std::string_view name) noexcept {
  return std::ranges::any_of(sdk::tensor_types(), [&](const sdk::TensorType& type) {
    return type.name == name && !type.is_quantized();
  });
}

// The format's names are the container's, in upper case.
const sdk::TensorType& SafeTensors::type_of(std::string_view dtype) {
  for (const sdk::TensorType& type : sdk::tensor_types()) {
    if (!type.is_quantized() && type.name == sdk::lower_case(dtype)) return type;
  }
  sdk::fail(sdk::Status::kCannotLoad, "unknown tensor type '", dtype.substr(0, 40), "'");
}

}  // namespace aprhost::formats

APRH_PLUGIN(APRH_FORMAT_ID, aprhost::sdk::format_api<aprhost::formats::SafeTensors>())
