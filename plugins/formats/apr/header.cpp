#include "plugins/formats/apr/header.hpp"

#include <zlib.h>

#include <utility>

#include "aprhost/sdk/cursor.hpp"

namespace aprhost::formats::apr {
namespace {

using sdk::fail;
using sdk::put;
using sdk::Status;
using namespace std::string_view_literals;

constexpr uint64_t kChecksumOffset = 40;
constexpr uint16_t kRowMajor = 0x0400;
constexpr std::pair<uint16_t, std::string_view> kRefusedFlags[] = {
    {0x0001, "LZ4-compressed"}, {0x0002, "zstd-compressed"}, {0x0004, "encrypted"},
    {0x0008, "signed"},         {0x0010, "sharded"},         {0x0800, "column-major"}};

// The checksum's own field is left out, not zeroed.
uint32_t header_checksum(std::string_view header) {
  return checksum(header.substr(kChecksumOffset + 4, 20), checksum(header.substr(0, kChecksumOffset)));
}

std::string_view describe_other_layout(std::string_view file) {
  if (file.starts_with("APRN"))
    return "an APRN file (APR v1), which holds a classical model and no tensor index";
  if (file.starts_with("APR1")) {
    return file.size() > 8 && file[8] == '{' ? "an APR1 file, the older container with a JSON index"
                                             : "an APR1 file in whisper.apr's own layout";
  }
  if (file.starts_with("APR\0\1\0\0\0"sv))
    return "presentar's demo format, which shares only its magic with APR";
  if (file.size() >= 13 && file[3] == 0 &&
      (file[4] == 0 || file[4] == 1 || file.substr(9, 4) == "\x28\xB5\x2F\xFD")) {
    return "the obsolete wrapper around an APR1 file";
  }
  if (file.size() > 4 && file[4] != 2) return "an unknown APR version";
  return {};
}

}  // namespace

Header Header::read(std::string_view file) {
  const bool sound = file.size() >= kBytes && file[4] == 2 &&
                     sdk::Cursor(file, kChecksumOffset).read<uint32_t>() == header_checksum(file);
  if (!sound) {
    if (const std::string_view other = describe_other_layout(file); !other.empty()) {
      fail(Status::kMalformed, "this is ", other, "; only APR v2 can be read");
    }
    sdk::with_subject("the header", [&] { sdk::Cursor(file).take(kBytes); });
    fail(Status::kMalformed, "the APR v2 header does not match its checksum");
  }
  sdk::Cursor cursor(file, 6);
  const auto flags = cursor.read<uint16_t>();
  for (const auto& flag : kRefusedFlags) {
    if ((flags & flag.first) != 0)
      fail(Status::kCannotLoad, "the file is marked as ", flag.second, ", which is not supported");
  }
  const Header header{cursor.read<uint32_t>(), cursor.read<uint64_t>(), cursor.read<uint32_t>(),
                      cursor.read<uint64_t>(), cursor.read<uint64_t>()};
  if (header.metadata_offset < kBytes || header.index_offset < header.metadata_offset ||
      header.index_offset - header.metadata_offset < header.metadata_bytes ||
      header.data_offset < header.index_offset) {
    fail(Status::kMalformed, "the header's metadata, index and data overlap");
  }
  sdk::with_subject("the metadata and index", [&] { sdk::Cursor(file).take(header.data_offset); });
  return header;
}

std::string Header::bytes(bool for_upstream) const {
  std::string out(for_upstream ? "APR\0\2\0"sv : "APRH\2\0"sv);
  put(out, kRowMajor);
  put(out, tensor_count);
  put(out, metadata_offset);
  put(out, metadata_bytes);
  put(out, index_offset);
  put(out, data_offset);
  put(out, header_checksum(out + std::string(kBytes - kChecksumOffset, '\0')));
  out.resize(kBytes);
  return out;
}

uint32_t checksum(std::string_view bytes, uint32_t before) {
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

uint32_t combine_checksums(uint32_t first, uint32_t second, uint64_t second_bytes) {
  return crc32_combine(first, second, static_cast<z_off_t>(second_bytes));
}

}  // namespace aprhost::formats::apr
