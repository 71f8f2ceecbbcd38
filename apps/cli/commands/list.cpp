#include "apps/cli/command.hpp"
#include "apps/cli/io.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "libs/hub/inventory.hpp"
#include "libs/hub/settings.hpp"

namespace aprhost::app {
namespace {

sdk::Status list(const Invocation& invocation) {
  const std::string root = hub::Settings::from_environment().cache;
  sdk::Json report = sdk::Json::array();
  Rows table = {{"MODEL", "FORMAT", "SIZE", "COMMIT"}};
  for (const hub::CachedModel& model : hub::cached_models(root)) {
    report.push_back({{"reference", model.reference},
                      {"format", model.format},
                      {"bytes", model.byte_count},
                      {"commit", model.commit},
                      {"path", model.path}});
    table.push_back(
        {model.reference, model.format, format_bytes(model.byte_count), model.commit.substr(0, 7)});
  }
  if (invocation.has("json")) {
    print_json(report);
  } else if (report.empty()) {
    sdk::inform("there are no models in ", root, "; 'aprhost pull' downloads one");
  } else {
    print_table(table, {.has_header = true});
  }
  return sdk::Status::kOk;
}

const Registration kList([] {
  return Command{"list",
                 {},
                 "List the models in the download cache",
                 {{"json", "", "print JSON, with each model's path"}},
                 {"aprhost list"},
                 list};
});

}  // namespace
}  // namespace aprhost::app
