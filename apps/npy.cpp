#include "apps/npy.hpp"

#include <cerrno>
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

}  // namespace

NpyWriter::NpyWriter(std::string path, const sdk::Shape& shape)
    : path_(replaceable(std::move(path))),
      partial_path_(path_ + ".partial"),
      file_(std::fopen(partial_path_.c_str(), "wb"), std::fclose) {
  require(file_ != nullptr);
  // Version 1.0: the magic, the header's length in two bytes, and a header that ends on a multiple of 64.
  constexpr size_t kLeadBytes = 10;
  std::string header = sdk::concat("{'descr': '<f4', 'fortran_order': False, 'shape': (", sdk::join(shape),
                                   shape.size() == 1 ? ",)}" : ")}");
  header.append(63 - (kLeadBytes + header.size()) % 64, ' ') += '\n';
  header.insert(0, {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, static_cast<char>(header.size()),
                    static_cast<char>(header.size() >> 8)});
  require(std::fwrite(header.data(), 1, header.size(), file_.get()) == header.size());
}

NpyWriter::~NpyWriter() { std::remove(partial_path_.c_str()); }

void NpyWriter::append(std::span<const float> values) {
  require(values.empty() ||
          std::fwrite(values.data(), sizeof(float), values.size(), file_.get()) == values.size());
}

void NpyWriter::finish() {
  require(std::fclose(file_.release()) == 0 && std::rename(partial_path_.c_str(), path_.c_str()) == 0);
}

void NpyWriter::require(bool succeeded) const {
  if (!succeeded) sdk::fail(sdk::Status::kIoError, path_, ": ", std::generic_category().message(errno));
}

}  // namespace aprhost::app
