// How the commands that examine a model load it.
#pragma once

#include "apps/cli/command.hpp"
#include "libs/diagnose/specimen.hpp"

namespace aprhost::app {

// From --manifest, --quantize and --context.
inline diagnose::LoadOptions specimen_options(const Invocation& invocation) {
  return {invocation.text("manifest"), invocation.text("quantize"),
          static_cast<uint32_t>(invocation.count("context", 2, UINT32_MAX).value_or(UINT32_MAX))};
}

}  // namespace aprhost::app
