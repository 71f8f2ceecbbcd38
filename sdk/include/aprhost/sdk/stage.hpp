// Writing a stage plugin in C++.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "aprhost/abi/stage.h"
#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/container.hpp"

namespace aprhost::sdk {

struct StageOption {
  std::string name;
  std::string value;
};

class StageOptions {
 public:
  // Throws kBadArgument for an option that is not among `known`.
  StageOptions(std::span<const aprh_stage_option> options, std::span<const std::string_view> known);

  // The last value given.
  std::optional<std::string> find(std::string_view name) const;
  // Throws kBadArgument if there is none.
  std::string require(std::string_view name) const;
  std::vector<std::string> all(std::string_view name) const;

 private:
  std::vector<StageOption> options_;
};

struct StageResult {
  Container container;
  std::vector<std::string> notes;  // What the step changes or loses, a line each.
};

// Gets whole rows of a tensor as floats, which it may overwrite, and writes them to `out` in the new type.
// Called from several threads at once.
using RowFunction = std::function<void(uint64_t first_row, std::span<float> values, std::byte* out)>;

// A tensor with the name and shape of `source`, whose rows are computed from the source's whenever they are
// read. An Error from `function` gets the tensor's name in front.
Tensor map_rows(const Tensor& source, const TensorType& type, RowFunction function);

// Writes `values` as f32, f16 or bf16. Throws kCheckFailed if a finite one would become infinite.
void store_floats(const TensorType& type, std::span<const float> values, std::byte* out);

// The table for a class with:
//
//   static constexpr std::string_view kDialect = sdk::kHuggingFaceDialect;  // Or "", for any.
//   static constexpr std::string_view kOptions[] = {"adapter", "scale"};
//   static StageResult apply(Container input, const StageOptions& options);
//
// A stage with no options declares kOptions as an empty std::span.
template <class Stage>
const aprh_stage_api* stage_api() {
  static constexpr aprh_stage_api kApi = {
      .struct_size = sizeof(aprh_stage_api),
      .dialect = to_abi(Stage::kDialect),
      .apply =
          [](const aprh_container* input, const aprh_stage_option* options, uint64_t option_count,
             aprh_text_sink* notes, aprh_stage_result** result, const aprh_container** output,
             aprh_error* error) {
            return guard(error, [&] {
              StageResult made = Stage::apply(Container::from_abi(*input),
                                              StageOptions({options, option_count}, Stage::kOptions));
              for (const std::string& note : made.notes) append(notes, note);
              auto* described = new AbiContainer(std::move(made.container));
              *result = wrap<aprh_stage_result>(described);
              *output = described->get();
            });
          },
      .release = [](aprh_stage_result* result) { delete &unwrap<AbiContainer>(result); },
  };
  return &kApi;
}

}  // namespace aprhost::sdk
