#include "aprhost/sdk/tokenizer.hpp"

#include <algorithm>
#include <charconv>

namespace aprhost::sdk {
namespace {

Step step_from_abi(const aprh_step& abi) {
  Step step{std::string(view(abi.name))};
  for (const aprh_step_attribute& attribute : std::span(abi.attributes, abi.attribute_count)) {
    step.attributes.emplace(view(attribute.key), view(attribute.value));
  }
  return step;
}

}  // namespace

const std::string& Step::text(std::string_view key) const {
  const auto attribute = attributes.find(key);
  if (attribute == attributes.end()) fail(Status::kCannotLoad, name, " needs the attribute '", key, "'");
  return attribute->second;
}

bool Step::flag(std::string_view key) const {
  const std::string& value = text(key);
  if (value != "true" && value != "false") {
    fail(Status::kCannotLoad, name, ": '", key, "' must be true or false, not '", value, "'");
  }
  return value == "true";
}

int64_t Step::integer(std::string_view key) const {
  const std::string& value = text(key);
  int64_t number = 0;
  const auto parsed = std::from_chars(value.data(), value.data() + value.size(), number);
  if (parsed.ec != std::errc() || parsed.ptr != value.data() + value.size() || number < 0) {
    fail(Status::kCannotLoad, name, ": '", key, "' must be a whole number, not '", value, "'");
  }
  return number;
}

void Step::allow_only(std::initializer_list<std::string_view> keys) const {
  for (const auto& attribute : attributes) {
    if (std::ranges::count(keys, attribute.first) == 0) {
      fail(Status::kCannotLoad, name, " has the unknown attribute '", attribute.first, "'");
    }
  }
}

TokenizerDescription TokenizerDescription::from_abi(const aprh_tokenizer_description& theirs) {
  const aprh_tokenizer_description abi = complete(&theirs);
  TokenizerDescription description{.algorithm = step_from_abi(abi.algorithm),
                                   .flags = {abi.flags, abi.flags + abi.token_count},
                                   .merges = {abi.merges, abi.merges + abi.merge_count},
                                   .prefix = {abi.prefix, abi.prefix + abi.prefix_count},
                                   .suffix = {abi.suffix, abi.suffix + abi.suffix_count},
                                   .ordinary = {abi.ordinary, abi.ordinary + abi.ordinary_count}};
  description.pieces.reserve(abi.token_count);
  for (const aprh_str piece : std::span(abi.pieces, abi.token_count))
    description.pieces.emplace_back(view(piece));
  if (abi.scores != nullptr) description.scores.assign(abi.scores, abi.scores + abi.token_count);
  for (const aprh_step& step : std::span(abi.steps, abi.step_count)) {
    description.steps.push_back(step_from_abi(step));
  }
  return description;
}

AbiTokenizerDescription::AbiTokenizerDescription(const TokenizerDescription& description) {
  pieces_.reserve(description.pieces.size());
  for (const std::string& piece : description.pieces) pieces_.push_back(to_abi(piece));
  for (const Step& step : description.steps) steps_.push_back(convert(step));
  abi_ = {.struct_size = sizeof abi_,
          .token_count = static_cast<uint32_t>(pieces_.size()),
          .algorithm = convert(description.algorithm),
          .pieces = pieces_.data(),
          .flags = description.flags.data(),
          .scores = description.scores.empty() ? nullptr : description.scores.data(),
          .merges = description.merges.data(),
          .merge_count = description.merges.size(),
          .steps = steps_.data(),
          .step_count = steps_.size(),
          .prefix = description.prefix.data(),
          .prefix_count = description.prefix.size(),
          .suffix = description.suffix.data(),
          .suffix_count = description.suffix.size(),
          .ordinary = description.ordinary.data(),
          .ordinary_count = description.ordinary.size()};
}

aprh_step AbiTokenizerDescription::convert(const Step& step) {
  std::vector<aprh_step_attribute>& attributes = attributes_.emplace_back();
  for (const auto& [key, value] : step.attributes) attributes.push_back({to_abi(key), to_abi(value)});
  return {to_abi(step.name), attributes.data(), attributes.size()};
}

}  // namespace aprhost::sdk
