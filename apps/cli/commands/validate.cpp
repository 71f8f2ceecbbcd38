#include "libs/convert/validate.hpp"

#include "apps/cli/io.hpp"
#include "apps/cli/options/conversion.hpp"
#include "apps/cli/options/model_argument.hpp"
#include "aprhost/sdk/json.hpp"

namespace aprhost::app {
namespace {

using Outcome = convert::Check::Outcome;

sdk::Status validate(const Invocation& invocation) {
  const core::ModelFile file = open_model(invocation, invocation.operands()[0], Need::kWeights);
  ProgressBar bar;
  const std::vector<convert::Check> checks =
      convert::validate(invocation.registry(), file, invocation.text("manifest"),
                        invocation.has("weights-only"), progress_on(bar));

  Rows rows;
  sdk::Json list = sdk::Json::array();
  std::vector<std::string> failures;
  for (const convert::Check& check : checks) {
    const char* outcome = convert::name_of(check.outcome);
    rows.push_back({check.name, outcome, check.detail});
    list.push_back({{"name", check.name}, {"outcome", outcome}, {"detail", check.detail}});
    if (check.outcome == Outcome::kFailed) failures.push_back(check.detail);
  }
  invocation.has("json") ? print_json({{"path", file.path}, {"valid", failures.empty()}, {"checks", list}})
                         : print_table(rows);
  if (!failures.empty())
    sdk::fail(sdk::Status::kCheckFailed, file.path, " is not valid: ", sdk::join(failures, "; "));
  return sdk::Status::kOk;
}

const Registration kValidate([] {
  return Command{
      "validate",
      {"MODEL"},
      "Check a model's structure, checksums, weights and tokenizer",
      Options{{"weights-only", "", "do not require a tokenizer"}, {"json", "", "print the checks as JSON"}} +
          model_options(),
      {"aprhost validate model.apr"},
      validate};
});

}  // namespace
}  // namespace aprhost::app
