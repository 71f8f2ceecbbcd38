#include "libs/convert/validate.hpp"

#include "aprhost/sdk/error.hpp"
#include "core/holes.hpp"
#include "libs/chat/template_check.hpp"
#include "libs/convert/dialect_stage.hpp"
#include "libs/convert/hashes.hpp"
#include "libs/convert/settings_entry.hpp"
#include "libs/convert/statistics.hpp"
#include "libs/convert/target.hpp"
#include "libs/model/network.hpp"
#include "libs/runtime/model.hpp"
#include "libs/tokenizer/export.hpp"

namespace aprhost::convert {
namespace {

using sdk::concat;
using sdk::fail;
using sdk::Status;
using Result = std::pair<Check::Outcome, std::string>;

Result passed(std::string detail) { return {Check::Outcome::kPassed, std::move(detail)}; }
Result skipped(std::string detail) { return {Check::Outcome::kSkipped, std::move(detail)}; }

Result check_network(const sdk::Container& container) {
  try {
    const model::Network network = model::Network::read(container);
    return passed(
        concat(network.weights.size(), " weights fit the settings of ", network.settings.architecture->name));
  } catch (const sdk::Error& error) {
    if (error.status() != Status::kCannotLoad) throw;
    return skipped(error.what());
  }
}

Result check_values(const sdk::Container& container, const Progress& progress) {
  check_holes(container, progress);
  const std::vector<std::optional<Statistics>> all = measure(container.tensors, progress);
  std::vector<std::string> faults;
  size_t measured = 0;
  std::vector<std::string_view> zero_matrices;  // Merges and pruning leave them.
  for (size_t i = 0; i < all.size(); ++i) {
    if (!all[i]) continue;
    ++measured;
    const sdk::Tensor& tensor = container.tensors[i];
    if (const uint64_t count = all[i]->nan_count + all[i]->infinity_count) {
      faults.push_back(concat("tensor '", tensor.name(), "' has ", count, " values that are not finite"));
    } else if (tensor.shape().size() >= 2 && tensor.value_count() != 0 &&
               all[i]->zero_count == tensor.value_count()) {
      zero_matrices.push_back(tensor.name());
    }
  }
  if (!faults.empty()) {
    fail(Status::kCheckFailed, faults.front(),
         faults.size() > 1 ? concat(", and ", faults.size() - 1, " more are unsound") : "");
  }
  if (measured == 0) return skipped("there is no tensor that can be decoded");
  std::string detail = concat(measured, " of ", all.size(), " tensors decoded: all finite, no hole");
  if (!zero_matrices.empty()) {
    detail += concat("; the matrix '", zero_matrices.front(), "' is all zeros",
                     zero_matrices.size() > 1 ? concat(", as are ", zero_matrices.size() - 1, " more") : "");
  }
  return passed(std::move(detail));
}

}  // namespace

void check_holes(const sdk::Container& container, const Progress& progress) {
  const core::HoleFinder finder(container.tensors);
  for_each_tensor(container.tensors, "scanning", progress, [&](size_t i) {
    const sdk::Tensor& tensor = container.tensors[i];
    std::vector<std::byte> scratch;
    for_each_piece(tensor, [&](uint64_t first, uint64_t count) {
      finder.check(i, first, {tensor.rows(first, count, scratch), count * tensor.row_bytes()});
    });
  });
}

const char* name_of(Check::Outcome outcome) {
  if (outcome == Check::Outcome::kSkipped) return "skipped";
  return outcome == Check::Outcome::kPassed ? "passed" : "failed";
}

std::vector<Check> validate(const core::Registry& registry, const core::ModelFile& file,
                            const std::optional<std::string>& manifest_path, bool weights_only,
                            const Progress& progress) {
  // Each check names only its own kind of fault.
  const core::ModelFile unchecked = file.unchecked();
  const sdk::Container& container = unchecked.container;
  std::vector<Check> checks;
  const auto run = [&](const char* name, const std::function<Result()>& body) {
    try {
      Result result = body();
      checks.push_back({name, result.first, std::move(result.second)});
    } catch (const sdk::Error& error) {
      if (error.status() == Status::kNotFound || error.status() == Status::kBadArgument) throw;
      checks.push_back({name, Check::Outcome::kFailed, error.what()});
    }
  };
  // Opening the file was this check.
  run("structure",
      [&] { return passed(concat(file.format, " with ", container.tensors.size(), " tensors")); });
  run("checksum", [&] {
    return check_format_checksums(registry, file) ? passed("every byte of the file")
                                                  : skipped("the file has none");
  });
  run("hashes", [&] {
    return check_hashes(container, progress) ? passed("every byte of every tensor")
                                             : skipped("the file has none that apply");
  });
  run("settings", [&] {
    return check_settings_entry(container) ? passed("as they were written")
                                           : skipped("the file keeps none that apply");
  });
  run("source", [&] {
    return check_source_entry(container) ? passed("the way back to the source's dialect is whole")
                                         : skipped("the file keeps none that applies");
  });
  run("network", [&] { return check_network(container); });
  run("values", [&] { return check_values(container, progress); });
  run("tokenizer", [&] {
    if (weights_only) return skipped("not asked for");
    const runtime::Model model(registry, unchecked, {manifest_path});
    const tokenizer::Vocabulary& vocabulary = model.vocabulary();
    chat::require_sound_templates(vocabulary);
    if (tokenizer::has_stale_entry(container)) {
      fail(Status::kCheckFailed, "the tokenizer or chat template has changed since the file was written");
    }
    const size_t probes = vocabulary.probe_count;
    return passed(concat(vocabulary.tokenizer.size(), " tokens; ",
                         probes != 0 ? concat(probes, " probes give their ids") : "the file has no probes"));
  });
  return checks;
}

}  // namespace aprhost::convert
