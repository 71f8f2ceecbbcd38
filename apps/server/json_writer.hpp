// JSON that is written a slice at a time. A long list of log-probabilities takes up to seven times its memory
// as text, and far more as a tree of values, so its items are made only when their turn comes.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "apps/server/http/http.hpp"
#include "libs/openai/fields.hpp"

namespace aprhost::server {

using JsonWriter = BodyPart::Writer;

JsonWriter value_writer(openai::Json value);
JsonWriter array_writer(size_t item_count, std::function<JsonWriter(size_t index)> item);
// The members that `writers` names are written by those, in place of their values in `object`.
JsonWriter object_writer(openai::Json object, std::map<std::string, JsonWriter> writers);

}  // namespace aprhost::server
