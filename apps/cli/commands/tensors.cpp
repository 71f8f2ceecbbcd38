#include <fnmatch.h>

#include "apps/cli/io.hpp"
#include "apps/cli/npy.hpp"
#include "apps/cli/options/conversion.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "aprhost/sdk/json.hpp"
#include "libs/convert/statistics.hpp"

namespace aprhost::app {
namespace {

using sdk::concat;
using sdk::Status;
using sdk::Tensor;

std::vector<Tensor> choose(const Invocation& invocation, const core::ModelFile& file) {
  std::vector<Tensor> tensors = file.container.tensors;
  if (const std::optional<std::string> filter = invocation.text("filter")) {
    // "output.weight" is also part of "blk.0.attn_output.weight".
    if (const Tensor* exact = file.container.find_tensor(*filter)) return {*exact};
    const std::string pattern = concat('*', *filter, '*');
    std::erase_if(tensors, [&](const Tensor& tensor) {
      return ::fnmatch(pattern.c_str(), tensor.name().c_str(), 0) != 0;
    });
  }
  const uint64_t limit = invocation.count("limit", 0, UINT32_MAX).value_or(0);
  if (limit != 0 && limit < tensors.size()) tensors.erase(tensors.begin() + limit, tensors.end());
  return tensors;
}

void save(const std::vector<Tensor>& tensors, const std::string& path) {
  if (tensors.size() != 1)
    sdk::fail(Status::kBadArgument, "--save needs a --filter that leaves one tensor, not ", tensors.size());
  const Tensor& tensor = tensors.front();
  NpyWriter writer(path, tensor.shape());
  std::vector<float> values;
  convert::for_each_piece(tensor, [&](uint64_t first_row, uint64_t row_count) {
    values.resize(row_count * tensor.row_values());
    tensor.decode(first_row, values);
    writer.append(values);
  });
  writer.finish();
}

sdk::Json statistics_json(const std::optional<convert::Statistics>& s) {
  if (!s) return nullptr;
  return {{"min", s->minimum},      {"max", s->maximum},   {"mean", s->mean},         {"std", s->deviation},
          {"zeros", s->zero_count}, {"nan", s->nan_count}, {"inf", s->infinity_count}};
}

sdk::Status list_tensors(const Invocation& invocation) {
  const std::vector<Tensor> tensors = choose(invocation, open_weights(invocation, Need::kWeights));
  if (const std::optional<std::string> path = invocation.text("save")) save(tensors, *path);
  std::vector<std::optional<convert::Statistics>> statistics;
  Rows rows = {{"name", "type", "shape", "size"}};
  if (invocation.has("stats")) {
    ProgressBar bar;
    statistics = convert::measure(tensors, progress_on(bar));
    rows[0].insert(rows[0].end(), {"min", "max", "mean", "std", "zeros", "nan", "inf"});
  }

  sdk::Json list = sdk::Json::array();
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    list.push_back({{"name", tensor.name()},
                    {"type", tensor.type().name},
                    {"shape", tensor.shape()},
                    {"bytes", tensor.byte_count()}});
    rows.push_back({tensor.name(), std::string(tensor.type().name), sdk::to_string(tensor.shape()),
                    format_bytes(tensor.byte_count())});
    if (statistics.empty()) continue;
    for (const sdk::Json& figure : list.back()["stats"] = statistics_json(statistics[i])) {
      rows.back().push_back(figure.is_number_float() ? concat(figure.get<double>()) : figure.dump());
    }
  }
  invocation.has("json") ? print_json({{"tensors", list}}) : print_table(rows, {.has_header = true});
  return Status::kOk;
}

const Registration kTensors([] {
  return Command{
      "tensors",
      {"MODEL"},
      "List a model's tensors, with row-major shapes",
      Options{{"stats", "", "decode them: minimum, maximum, mean, deviation, zeros, NaN and infinities"},
              {"filter", "PATTERN",
               "only the tensor of this name, or else those that contain it; * and ? are wildcards"},
              {"limit", "N", "only the first N (0: all)"},
              {"save", "OUT.npy", "write the one chosen tensor, decoded to float32"},
              {"json", "", "print the table as JSON"}} +
          model_options(),
      {"aprhost tensors model.gguf --stats --filter 'blk.0.*.weight'",
       "aprhost tensors model.gguf --filter token_embd.weight --save embedding.npy"},
      list_tensors};
});

}  // namespace
}  // namespace aprhost::app
