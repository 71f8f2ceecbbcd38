// Stages: rows do not depend on how they are read, and nothing goes unsaid.
#include <atomic>

#include "core/stage.hpp"
#include "libs/conform/containers.hpp"
#include "libs/conform/suite.hpp"

namespace aprhost::conform {
namespace {

using sdk::Container;
using sdk::Status;

Container input_for(const Subject& subject) {
  const std::string dialect = core::stage_dialect(subject.plugins, subject.plugin.id);
  for (const core::ModelFile& model : subject.models) {
    if (!model.container.tensors.empty() && (dialect.empty() || dialect == model.container.dialect))
      return model.container;
  }
  return sample_container(dialect.empty() ? sdk::kGgufDialect : dialect);
}

sdk::StageResult apply(const Subject& subject, const Container& input) {
  try {
    return core::apply_stage(subject.plugins, subject.plugin.id, input, subject.stage_options);
  } catch (const sdk::Error& error) {
    if (error.status() != Status::kBadArgument) throw;
    throw Skip{sdk::concat(error.what(), "; give it --stage ", subject.plugin.id,
                           ":KEY=VALUE, or a --model of the dialect ", input.dialect)};
  }
}

void loads(const Subject& subject, Result& result) {
  const Container input = input_for(subject);
  result.expect(unless(apply(subject, input).container.dialect == input.dialect, "it changed the dialect"));
}

void says_what_it_changes(const Subject& subject, Result& result) {
  const Container input = input_for(subject);
  const sdk::StageResult staged = apply(subject, input);
  if (staged.notes.empty()) result.expect(is_same(staged.container, input), "it gave no note");
}

void refuses_an_unknown_option(const Subject& subject, Result& result) {
  const Container input = input_for(subject);
  apply(subject, input);  // Or the refusal below might have another cause.
  std::vector<sdk::StageOption> options = subject.stage_options;
  options.push_back({"from_the_future", "1"});
  try {
    core::apply_stage(subject.plugins, subject.plugin.id, input, options);
    result.expect("it accepted the option 'from_the_future'");
  } catch (const sdk::Error& error) {
    result.expect(unless(error.status() == Status::kBadArgument, "expected APRH_BAD_ARGUMENT"), error.what());
  }
}

// A tensor that meets an error in its input must fail too.
void passes_on_a_failed_read(const Subject& subject, Result& result) {
  bool broken = false;
  std::atomic<uint64_t> failures = 0;
  Container input = input_for(subject);
  for (sdk::Tensor& tensor : input.tensors) {
    const auto read = [&broken, &failures, tensor](uint64_t first, uint64_t count, std::byte* out) {
      if (!broken) return tensor.read(first, count, out);
      ++failures;
      sdk::fail(Status::kIoError, "the disk has failed");
    };
    tensor = sdk::Tensor(tensor.name(), tensor.type(), tensor.shape(), {.read = read});
  }
  const Container output = apply(subject, input).container;
  broken = true;
  for (const sdk::Tensor& tensor : output.tensors) {
    failures = 0;
    std::vector<std::byte> row(tensor.row_bytes());
    Findings reading;
    reading.attempt([&] { tensor.read(0, std::min<uint64_t>(tensor.row_count(), 1), row.data()); });
    result.expect(
        unless(failures == 0 || !reading.faults().empty(), "it gave a row although its input failed"),
        tensor.name());
  }
}

}  // namespace

std::vector<Check> stage_checks(const Subject& subject) {
  const auto output = [&] { return apply(subject, input_for(subject)).container; };
  return {{"Loads", [&](Result& r) { loads(subject, r); }},
          {"RowsAreTheSameHoweverTheyAreRead", [output](Result& r) { expect_stable_rows(output(), r); }},
          {"GivesTheSameResultTwice", [output](Result& r) { r.expect(is_same(output(), output())); }},
          {"SaysWhatItChanges", [&](Result& r) { says_what_it_changes(subject, r); }},
          {"RefusesAnUnknownOption", [&](Result& r) { refuses_an_unknown_option(subject, r); }},
          {"PassesOnAFailedRead", [&](Result& r) { passes_on_a_failed_read(subject, r); }}};
}

}  // namespace aprhost::conform
