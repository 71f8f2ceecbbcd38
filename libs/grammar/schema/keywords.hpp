// How the keywords of a schema are read, alike for the masks and for the check of a finished reply. What
// reads a value throws kMalformed if it has the wrong form.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/sdk/json.hpp"
#include "libs/grammar/json_types.hpp"
#include "libs/grammar/schema/decimal.hpp"
#include "libs/grammar/text/pattern.hpp"

namespace aprhost::grammar {

class Draft {
 public:
  explicit Draft(const sdk::Json& root);

  // Throws kBadArgument for draft 3.
  void require_supported() const;
  bool has_plain_id() const { return number_ <= 4; }
  bool integers_have_only_digits() const { return number_ == 4; }
  // Up to draft 7, nothing counts beside a reference.
  bool is_only_reference(const sdk::Json& subschema) const;
  // Those that count. `subschema` is an object.
  std::span<const sdk::Json::object_t::value_type> keywords(const sdk::Json& subschema) const;

 private:
  int number_ = 0;  // Zero if `$schema` names none, and then the spellings of all drafts count.
};

template <class Type>
const Type& as(const sdk::Json& value) {
  if (const Type* typed = value.get_ptr<const Type*>()) return *typed;
  sdk::fail(sdk::Status::kMalformed, "must be a JSON ", sdk::Json(Type()).type_name(), ", not ",
            value.type_name());
}

// A null value if it is absent.
const sdk::Json& keyword_of(const sdk::Json& subschema, std::string_view keyword);

// A long integer from sdk::parse_exact_json is a number too.
bool is_number(const sdk::Json& value);
// A number as JSON writes it.
std::string number_text(const sdk::Json& number);
Decimal decimal_of(const sdk::Json& value);
long double number_of(const sdk::Json& value);
Types type_of(const sdk::Json& value);

uint64_t as_count(const sdk::Json& value);
// Of `multipleOf`.
Decimal as_divisor(const sdk::Json& value);
// Of `type`.
Types as_types(const sdk::Json& value);
// Of `allOf`, `anyOf` and `oneOf`.
const sdk::Json& as_branches(const sdk::Json& value);

// Of `enum`. Strings that cannot have the subschema's format are left out, unless that leaves no string.
std::vector<const sdk::Json*> listed_values(const sdk::Json& subschema, Patterns& patterns);

struct BoundKind {
  std::string_view keyword;  // Lives as long as the program.
  bool is_upper;
  bool is_exclusive;
};
// Empty unless the keyword gives a bound. In draft 4 the exclusive keywords are flags on the others.
std::optional<BoundKind> bound_kind(const sdk::Json& subschema, std::string_view keyword);

// Up to draft 2019, an array of `items` is what `prefixItems` is now, and `additionalItems` follow it.
bool lists_first_items(const sdk::Json& subschema, std::string_view keyword);
bool describes_other_items(const sdk::Json& subschema, std::string_view keyword);
// Up to draft 7, `dependencies` has both kinds.
bool lists_dependencies(std::string_view keyword);
bool is_reference(std::string_view keyword);

// In code points, as `minLength` and `maxLength` count.
size_t length_of(std::string_view text);

// Short enough for a message, and without control characters.
std::string shortened(std::string_view text);
// "/a~1b" for "a/b", cut short if the name is long.
std::string pointer_step(std::string_view name);

}  // namespace aprhost::grammar
