#include "plugins/formats/gguf/gguf.hpp"

#include "aprhost/sdk/format.hpp"
#include "aprhost/sdk/plugin.hpp"

namespace aprhost::formats {
namespace {

using sdk::fail;
using sdk::Status;

struct TypeId {
  uint32_t id;
  std::string_view name;
};

constexpr TypeId kTypeIds[] = {
    {0, "f32"},      {1, "f16"},     {2, "q4_0"},     {3, "q4_1"},   {6, "q5_0"},    {7, "q5_1"},
    {8, "q8_0"},     {10, "q2_k"},   {11, "q3_k"},    {12, "q4_k"},  {13, "q5_k"},   {14, "q6_k"},
    {16, "iq2_xxs"}, {17, "iq2_xs"}, {18, "iq3_xxs"}, {19, "iq1_s"}, {20, "iq4_nl"}, {21, "iq3_s"},
    {22, "iq2_s"},   {23, "iq4_xs"}, {24, "i8"},      {25, "i16"},   {26, "i32"},    {27, "i64"},
    {28, "f64"},     {29, "iq1_m"},  {30, "bf16"},    {34, "tq1_0"}, {35, "tq2_0"},  {39, "mxfp4"},
    {40, "nvfp4"},   {41, "q1_0"}};

}  // namespace

bool Gguf::recognises(const std::string&, std::string_view head) noexcept {
  // The others are the formats that came before it, which `open` refuses by name.
  return head.starts_with("GGUF") || head.starts_with("lmgg") || head.starts_with("fmgg") ||
         head.starts_with("tjgg");
}

std::optional<uint32_t> Gguf::id_of(std::string_view name) noexcept {
  for (const TypeId& type : kTypeIds) {
    if (type.name == name) return type.id;
  }
  return std::nullopt;
}

const sdk::TensorType& Gguf::type_of(uint32_t id) {
  for (const TypeId& type : kTypeIds) {
    if (type.id == id) return sdk::tensor_type(type.name);
  }
  fail(Status::kCannotLoad, "unknown tensor type id ", id);
}

uint64_t Gguf::alignment(const sdk::Metadata& metadata) {
  const int64_t bytes = metadata.integer("general.alignment").value_or(32);
  if (bytes < 1 || bytes > UINT32_MAX) {
    fail(Status::kMalformed, "general.alignment is ", bytes, "; expected 1 to ", UINT32_MAX);
  }
  return bytes;
}

}  // namespace aprhost::formats

APRH_PLUGIN(APRH_FORMAT_ID, aprhost::sdk::format_api<aprhost::formats::Gguf>())
