#include "libs/runtime/errors.hpp"

namespace aprhost::runtime {
namespace {

std::string describe_overflow(const ContextOverflow::Figures& figures) {
  std::string text =
      sdk::concat("the prompt is too long: it has ", figures.is_exact ? "" : "over ", figures.prompt_tokens,
                  " tokens, which leaves no room for a reply in a context of ", figures.context_tokens);
  if (figures.limit == ContextOverflow::Limit::kContextOption) text += "; a larger --context allows more";
  if (figures.limit == ContextOverflow::Limit::kCacheBudget) text += "; a larger --cache-size allows more";
  return text;
}

}  // namespace

ContextOverflow::ContextOverflow(const Figures& found)
    : sdk::Error(sdk::Status::kInferenceFailed, describe_overflow(found)), figures(found) {}

}  // namespace aprhost::runtime
