// What `convert` and the `rosetta` commands share.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "apps/cli/command.hpp"
#include "apps/cli/terminal/progress.hpp"
#include "libs/convert/conversion.hpp"

namespace aprhost::app {

// The options that choose what is kept, and those that change values.
Options fidelity_options();
Options stage_options();

convert::Request conversion_request(const Invocation& invocation);

// Borrows the bar.
convert::Progress progress_on(ProgressBar& bar);

// Prints the plan to stderr and, unless it is a dry run, writes the output. Returns a report of both.
nlohmann::ordered_json run_conversion(const Invocation& invocation, core::ModelFile source,
                                      const std::string& path, const convert::Request& request);

// "model.apr: 138.1 MiB, verified\n", from that report.
std::string describe_conversion(const nlohmann::ordered_json& report);

}  // namespace aprhost::app
