#include "apps/server/json_writer.hpp"

#include <utility>

#include "libs/openai/request_json.hpp"

namespace aprhost::server {
namespace {

// An array or an object.
struct ListWriter {
  bool operator()(std::string& out) {
    if (!std::exchange(is_open, true)) out += brackets.front();
    while (current || begun_count < item_count) {
      if (out.size() >= BodyPart::kSliceBytes) return false;
      if (!current) {
        if (begun_count != 0) out += ',';
        current = begin_item(begun_count++, out);
      }
      if (!current(out)) return false;
      current = nullptr;
    }
    out += brackets.back();
    return true;
  }

  std::string_view brackets;
  size_t item_count;
  // Writes the key, if there is one, and gives the writer of the value.
  std::function<JsonWriter(size_t index, std::string& out)> begin_item;
  bool is_open = false;
  size_t begun_count = 0;
  JsonWriter current;
};

}  // namespace

JsonWriter value_writer(openai::Json value) {
  return [value = std::move(value)](std::string& out) {
    out += openai::json_text(value);
    return true;
  };
}

JsonWriter array_writer(size_t item_count, std::function<JsonWriter(size_t index)> item) {
  return ListWriter{"[]", item_count,
                    [item = std::move(item)](size_t index, std::string&) { return item(index); }};
}

JsonWriter object_writer(openai::Json object, std::map<std::string, JsonWriter> writers) {
  const size_t member_count = object.size();
  return ListWriter{
      "{}", member_count,
      [object = std::move(object), writers = std::move(writers)](size_t index, std::string& out) mutable {
        const auto member = std::next(object.begin(), static_cast<std::ptrdiff_t>(index));
        out.append(openai::json_text(member.key())).append(":");
        const auto writer = writers.find(member.key());
        return writer != writers.end() ? std::move(writer->second) : value_writer(std::move(*member));
      }};
}

}  // namespace aprhost::server
