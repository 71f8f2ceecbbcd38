#include "libs/grammar/validator/instance.hpp"

#include <algorithm>
#include <numeric>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/grammar/schema/keywords.hpp"

namespace aprhost::grammar::validation {
namespace {

using Kind = Instance::Kind;

constexpr uint32_t kMaxValues = 1'000'000;

std::vector<size_t> order_by_name(const Instance& object) {
  std::vector<size_t> order(object.names.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) -> const std::string& { return object.names[i].text; });
  return order;
}

void append_canonical(const Instance& value, std::string& out) {
  out += static_cast<char>(value.kind);
  if (value.kind == Kind::kNumber) {
    out += value.number.canonical();
  } else if (value.kind == Kind::kArray) {
    for (const Instance& item : value.children) append_canonical(item, out);
  } else if (value.kind == Kind::kObject) {
    for (const size_t i : order_by_name(value)) {
      append_canonical(value.names[i], out);
      append_canonical(value.children[i], out);
    }
  } else {
    out += value.text;
  }
  out += '\xFF';  // No UTF-8 text holds it.
}

class DocumentBuilder final : public nlohmann::json_sax<sdk::Json> {
 public:
  DocumentBuilder(Document& document, Fractions fractions) : document_(document), fractions_(fractions) {}

  bool null() override { return add({}); }
  bool boolean(bool value) override {
    return add({.kind = Kind::kBoolean, .text = value ? "true" : "false"});
  }
  bool number_integer(int64_t value) override { return add_integer(std::to_string(value)); }
  bool number_unsigned(uint64_t value) override { return add_integer(std::to_string(value)); }
  bool string(std::string& value) override { return add({.kind = Kind::kString, .text = std::move(value)}); }
  bool binary(binary_t&) override { return false; }
  bool start_array(size_t) override { return open(Kind::kArray); }
  bool start_object(size_t) override { return open(Kind::kObject); }

  bool number_float(double value, const std::string& text) override {
    if (text.find_first_not_of("-0123456789") == std::string::npos) return add_integer(text);
    const Decimal exact(text);
    const Decimal as_double(value);
    if (exact != as_double) document_.has_long_fraction = true;
    return add({.kind = Kind::kNumber, .number = fractions_ == Fractions::kExact ? exact : as_double});
  }

  bool key(std::string& name) override {
    open_.back()->names.push_back({.kind = Kind::kString, .position = count_, .text = std::move(name)});
    return true;
  }

  bool end_array() override {
    open_.pop_back();
    return true;
  }

  bool end_object() override {
    const Instance& object = *open_.back();
    const std::vector<size_t> order = order_by_name(object);
    const auto repeated = std::ranges::adjacent_find(
        order, [&](size_t a, size_t b) { return object.names[a].text == object.names[b].text; });
    if (repeated != order.end()) {
      sdk::fail(sdk::Status::kMalformed, "an object has the key '", shortened(object.names[*repeated].text),
                "' twice");
    }
    return end_array();
  }

  bool parse_error(size_t offset, const std::string&, const sdk::Json::exception&) override {
    sdk::fail(sdk::Status::kMalformed, "it cannot be read as JSON at byte ", offset);
  }

 private:
  Instance& place(Instance value) {
    if (count_ == kMaxValues) sdk::fail(sdk::Status::kMalformed, "it has more than ", kMaxValues, " values");
    value.position = count_++;
    return (open_.empty() ? document_.root : open_.back()->children.emplace_back()) = std::move(value);
  }

  bool add(Instance value) {
    place(std::move(value));
    return true;
  }

  bool add_integer(std::string_view text) {
    return add({.kind = Kind::kNumber, .has_only_digits = true, .number = Decimal(text)});
  }

  bool open(Kind kind) {
    if (open_.size() == sdk::kMaxJsonDepth) {
      sdk::fail(sdk::Status::kMalformed, "it is nested deeper than ", sdk::kMaxJsonDepth, " levels");
    }
    open_.push_back(&place({.kind = kind}));
    return true;
  }

  Document& document_;
  Fractions fractions_;
  std::vector<Instance*> open_;  // Only the last one grows, so the others stay where they are.
  uint32_t count_ = 0;
};

}  // namespace

std::string Instance::canonical() const {
  std::string out;
  append_canonical(*this, out);
  return out;
}

Document read_document(std::string_view text, Fractions fractions) {
  // The parser would skip the one and stop at the other.
  if (sdk::without_bom(text).size() != text.size() || text.find('\0') != std::string_view::npos) {
    sdk::fail(sdk::Status::kMalformed, "it holds a byte order mark or a zero byte");
  }
  Document document;
  DocumentBuilder builder(document, fractions);
  sdk::Json::sax_parse(text, &builder);
  return document;
}

Instance instance_of(const sdk::Json& json) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return {.kind = Kind::kBoolean, .text = json.dump()};
  if (json.is_string()) return {.kind = Kind::kString, .text = json.get<std::string>()};
  if (is_number(json)) return {.kind = Kind::kNumber, .number = decimal_of(json)};
  Instance value{.kind = json.is_array() ? Kind::kArray : Kind::kObject};
  for (auto member = json.begin(); member != json.end(); ++member) {
    if (json.is_object()) value.names.push_back({.kind = Kind::kString, .text = member.key()});
    value.children.push_back(instance_of(*member));
  }
  return value;
}

}  // namespace aprhost::grammar::validation
