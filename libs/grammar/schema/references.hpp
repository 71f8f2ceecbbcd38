// What the `$ref`s of a schema name. Nothing is ever fetched.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "libs/grammar/effort.hpp"
#include "libs/grammar/schema/keywords.hpp"

namespace aprhost::grammar {

// Borrows the JSON and the effort.
class References {
 public:
  References(const nlohmann::ordered_json& root, Effort& effort);

  // `holder` is the object that has the reference. Throws kBadArgument if it names another document, and
  // kMalformed if it names nothing.
  const nlohmann::ordered_json& resolve(const nlohmann::ordered_json& holder, std::string_view reference);

 private:
  using Json = nlohmann::ordered_json;

  // Values of unknown keywords, each with its base URI.
  using Unknown = std::vector<std::pair<const Json*, const std::string*>>;

  void index_all();
  void index(const Json& json, const std::string* base, Unknown& unknown);
  const std::string* identify(const Json& object, const std::string* base);
  const Json* find(const std::string& document, const std::string& fragment);
  const Json* step_into(const Json& json, const std::string& name);

  const Json& root_;
  Effort& effort_;
  Draft draft_;
  std::map<std::string, const Json*> named_;  // Documents by their URI, and anchors by URI#name.
  std::unordered_map<const Json*, const std::string*> bases_;  // Of the objects that have a reference.
  std::unordered_map<const Json*, std::unordered_map<std::string_view, const Json*>> members_;
  const std::string* root_base_ = nullptr;
};

}  // namespace aprhost::grammar
