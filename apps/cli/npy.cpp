#include "apps/cli/npy.hpp"

#include <filesystem>
#include <system_error>

#include "aprhost/sdk/error.hpp"

namespace aprhost::app {
namespace {

std::string replaceable(std::string path) {
  std::error_code absent;
  const auto status = std::filesystem::status(path, absent);
  if (exists(status) && !(is_regular_file(status) && path.ends_with(".npy"))) {
    sdk::fail(sdk::Status::kCheckFailed, path, " exists and is not a .npy file, so it is not replaced");
  }
  return path;
}

// Version 1.0: the magic, the header's length in two bytes, and a header that ends on a multiple of 64.
std::string npy_header(const sdk::Shape& shape) {
  constexpr size_t kLeadBytes = 10;
  std::string header = sdk::concat("{'descr': '<f4', 'fortran_order': False, 'shape': (", sdk::join(shape),
                                   shape.size() == 1 ? ",)}" : ")}");
  header.append(63 - (kLeadBytes + header.size()) % 64, ' ') += '\n';
  header.insert(0, {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, static_cast<char>(header.size()),
                    static_cast<char>(header.size() >> 8)});
  return header;
}

}  // namespace

NpyWriter::NpyWriter(std::string path, const sdk::Shape& shape)
    : path_(replaceable(std::move(path))), header_(npy_header(shape)) {
  const Output trial(path_);
}

sdk::FileDraft& NpyWriter::draft() {
  if (!output_) output_.emplace(path_).draft.append(header_);
  stop_if_signalled();
  return output_->draft;
}

void NpyWriter::append(std::span<const float> values) {
  draft().append({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

void NpyWriter::finish() {
  draft().commit();
  output_.reset();
}

}  // namespace aprhost::app
