// What the `$ref`s of a schema name. Nothing is ever fetched.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <unordered_map>

#include "libs/grammar/effort.hpp"

namespace aprhost::grammar {

// The draft that a schema's `$schema` names: 3, 4, 6, 7, 2019 or 2020. Zero if it names none.
int declared_draft(const nlohmann::ordered_json& root);

// Borrows the JSON and the effort.
class References {
 public:
  References(const nlohmann::ordered_json& root, Effort& effort);

  // `holder` is the object that has the reference. Throws kBadArgument if it names another document, and
  // kMalformed if it names nothing.
  const nlohmann::ordered_json& resolve(const nlohmann::ordered_json& holder, std::string_view reference);

 private:
  using Json = nlohmann::ordered_json;

  void index(const Json& json, const std::string* base);
  const std::string* identify(const Json& object, const std::string* base);
  const Json* find(const std::string& document, const std::string& fragment);
  const Json* step_into(const Json& json, const std::string& name);

  const Json& root_;
  Effort& effort_;
  int draft_;
  std::map<std::string, const Json*> named_;  // Documents by their URI, and anchors by URI#name.
  std::unordered_map<const Json*, const std::string*> bases_;  // Of the objects that have a reference.
  std::unordered_map<const Json*, std::unordered_map<std::string_view, const Json*>> members_;
  const std::string* root_base_ = nullptr;
};

// Short enough for a message, and cut between characters.
std::string brief(std::string_view text);

}  // namespace aprhost::grammar
