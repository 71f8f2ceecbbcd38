// A stage for the tests: sets a key or the last value of a tensor, or sends a signal while the output is
// written.
#include <csignal>

#include "aprhost/sdk/plugin.hpp"
#include "aprhost/sdk/stage.hpp"

namespace {

namespace sdk = aprhost::sdk;

sdk::Tensor signalling(const sdk::Tensor& tensor, int number) {
  const auto read = [tensor, number](uint64_t first_row, uint64_t row_count, std::byte* out) {
    if (first_row == 0) std::raise(number);
    tensor.read(first_row, row_count, out);
  };
  return {tensor.name(), tensor.type(), tensor.shape(), {.read = read}};
}

struct Edit {
  static constexpr std::string_view kDialect = sdk::kGgufDialect;
  static constexpr std::string_view kOptions[] = {"key", "text", "real", "count", "tensor", "signal"};

  static sdk::StageResult apply(sdk::Container model, const sdk::StageOptions& options) {
    const float real = std::stof(options.find("real").value_or("0"));
    if (const auto key = options.find("key")) {
      sdk::Value value = sdk::Value::of(real);
      if (const auto text = options.find("text")) value = sdk::Value::of_text(*text);
      if (const auto count = options.find("count")) value = sdk::Value::of<uint32_t>(std::stoul(*count));
      model.metadata.set(*key, value);
    }
    for (sdk::Tensor& tensor : model.tensors) {
      if (tensor.name() != options.find("tensor")) continue;
      if (const auto number = options.find("signal")) {
        tensor = signalling(tensor, std::stoi(*number));
        continue;
      }
      std::vector<float> values = tensor.decode();
      values.back() = real;
      std::vector<std::byte> bytes(tensor.byte_count());
      sdk::store_floats(tensor.type(), values, bytes.data());
      tensor = sdk::Tensor::owned(tensor.name(), tensor.type(), tensor.shape(), std::move(bytes));
    }
    return {std::move(model), {"edits the model"}};
  }
};

}  // namespace

APRH_PLUGIN(APRH_STAGE_ID, sdk::stage_api<Edit>())
