#include "apps/cli/options/open_options.hpp"

namespace aprhost::app {

model::OpenOptions open_options(const Invocation& invocation, const std::string& operand) {
  model::OpenOptions options{.no_lora = invocation.has("no-lora")};
  if (invocation.operands().empty() || operand == invocation.operands().front())
    options.manifest = invocation.text("manifest");
  constexpr std::string_view kOption = "adapter=";
  for (const std::string& stage : invocation.texts("stage")) {
    const size_t start = stage.find(kOption);
    if (start == std::string::npos) continue;
    const std::string rest = stage.substr(start + kOption.size());
    options.applied_adapters.push_back(rest.substr(0, rest.find(',')));
  }
  return options;
}

}  // namespace aprhost::app
