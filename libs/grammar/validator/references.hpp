// What the references of a schema name. Nothing outside the schema is ever fetched.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "libs/grammar/validator/budget.hpp"

namespace aprhost::grammar::validation {

// Borrows the schema.
class References {
 public:
  using Json = nlohmann::ordered_json;

  // A subschema, and the resource that it lies in: the root, or the nearest subschema with an `$id`.
  struct Target {
    const Json* json = nullptr;
    uint32_t resource = 0;
  };

  References(const Json& root, Budget& budget);

  // 3, 4, 6 or 7, or 2020 for a later draft or if the schema names none.
  int draft() const { return draft_; }
  // For a subschema that lies directly in one of `resource`.
  Target enter(const Json& json, uint32_t resource) const;
  // Throws kMalformed if it is not there, and kBadArgument if it is in another document.
  Target resolve(std::string_view reference, uint32_t resource);
  // Whether what a `$dynamicRef` or `$recursiveRef` names may depend on the way by which it is reached.
  bool is_dynamic(std::string_view reference, const Json& target) const;

 private:
  struct Resource {
    const Json* json;
    std::string uri;
    std::map<std::string, const Json*, std::less<>> anchors;
  };

  void index(const Json& json, uint32_t resource);
  uint32_t identify(const Json& json, uint32_t resource);
  Target follow(std::string_view pointer, uint32_t resource);
  const Json* step_into(const Json& json, const std::string& name);

  Budget& budget_;
  int draft_;
  std::vector<Resource> resources_;
  std::unordered_map<std::string, uint32_t> by_uri_;
  std::unordered_map<const Json*, uint32_t> by_json_;
  std::map<std::string, uint32_t, std::less<>> dynamic_anchor_counts_;  // A `$recursiveAnchor` has no name.
  // An ordered object would be searched from its start for every reference.
  std::unordered_map<const Json*, std::unordered_map<std::string_view, const Json*>> members_;
};

}  // namespace aprhost::grammar::validation
