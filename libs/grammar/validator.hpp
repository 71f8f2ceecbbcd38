// Checks a finished reply against its whole JSON schema, also the keywords that no mask can express.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace aprhost::grammar {

namespace validation {
struct Rules;
}

// Reads drafts 4 to 2020-12. As they say, an unknown keyword or format is an annotation. A known format is
// asserted as formats.hpp has it, and a string that may or may not have it counts against the reply either
// way. Copies share one immutable state, and any thread may use them.
class Validator {
 public:
  // Borrows nothing. Throws kMalformed if the schema is wrong, and kBadArgument if a part of it cannot be
  // checked, such as a reference to another document.
  explicit Validator(const nlohmann::ordered_json& schema);

  // Empty if `reply` is JSON that satisfies the schema. Otherwise it says where and why, as in
  //   the value at /tags has equal items at 0 and 2 ('uniqueItems' at #/properties/tags)
  // Its work is bounded: a reply that would take more to check has that as its fault.
  std::string fault(std::string_view reply) const;

 private:
  std::shared_ptr<const validation::Rules> rules_;
};

}  // namespace aprhost::grammar
