#include "libs/hub/digest.hpp"

#include <openssl/evp.h>

#include <memory>

#include "aprhost/sdk/error.hpp"
#include "aprhost/sdk/mapped_file.hpp"

namespace aprhost::hub {
namespace {

class Digest {
 public:
  explicit Digest(const EVP_MD* kind) {
    if (!context_ || EVP_DigestInit(context_.get(), kind) != 1)
      sdk::fail(sdk::Status::kFailed, "OpenSSL cannot compute ", EVP_MD_name(kind));
  }

  Digest& add(std::string_view bytes) {
    EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
    return *this;
  }

  std::string finish() {
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned digest_bytes = 0;
    EVP_DigestFinal(context_.get(), digest, &digest_bytes);
    constexpr std::string_view kDigits = "0123456789abcdef";
    std::string hex;
    for (unsigned i = 0; i < digest_bytes; ++i) hex += {kDigits[digest[i] >> 4], kDigits[digest[i] & 15]};
    return hex;
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

bool is_hash(const std::string& etag) { return is_hex(etag, 64) || is_hex(etag, 40) || is_hex(etag, 32); }

}  // namespace

bool has_strong_etag(const RemoteFile& file) { return is_hex(file.etag, 64) || is_hex(file.etag, 40); }

std::string blob_name(const RemoteFile& file) {
  // A web server makes its ETag of a time and a size, which two shards can have in common.
  if (is_hash(file.etag)) return file.etag;
  return file.etag + '-' + Digest(EVP_sha256()).add(file.name).finish().substr(0, 16);
}

bool matches_etag(const std::string& path, const RemoteFile& file, const Progress& progress) {
  if (!is_hash(file.etag)) return true;
  const auto mapped = sdk::MappedFile::open(path);
  const auto matches = [&](const EVP_MD* kind, std::string_view header) {
    Digest digest(kind);
    digest.add(header);
    constexpr uint64_t kChunkBytes = 8 << 20;
    for (uint64_t offset = 0; offset < mapped->size(); offset += kChunkBytes) {
      const std::string_view chunk = mapped->content().substr(offset, kChunkBytes);
      digest.add(chunk);
      mapped->evict(offset, chunk.size());
      progress("checking " + file.name, offset + chunk.size(), mapped->size());
    }
    return digest.finish() == file.etag;
  };
  if (file.etag.size() != 40) return matches(file.etag.size() == 64 ? EVP_sha256() : EVP_md5(), "");
  // Git's, or the plain one of some mirrors.
  return matches(EVP_sha1(), sdk::concat("blob ", mapped->size(), '\0')) || matches(EVP_sha1(), "");
}

}  // namespace aprhost::hub
