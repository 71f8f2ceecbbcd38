// What was opened stays as it was, or fails, when its file is truncated at the worst moment.
#include <gmock/gmock.h>

#include <filesystem>

#include "aprhost/sdk/cursor.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "core/model_file.hpp"
#include "libs/convert/conversion.hpp"
#include "tests/support/support.hpp"

namespace aprhost {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

// A model with one key and one tensor, written out by hand from GGUF's specification.
std::string small_gguf() {
  std::string file = "GGUF";
  const auto put_text = [&](std::string_view text) {
    sdk::put<uint64_t>(file, text.size());
    file += text;
  };
  sdk::put<uint32_t>(file, 3);
  sdk::put<uint64_t>(file, 1);
  sdk::put<uint64_t>(file, 1);
  put_text("general.architecture");
  sdk::put<uint32_t>(file, APRH_VALUE_STRING);
  put_text("other");
  put_text("w");
  sdk::put<uint32_t>(file, 1);
  sdk::put<uint64_t>(file, 1 << 14);
  sdk::put<uint32_t>(file, 0);
  sdk::put<uint64_t>(file, 0);
  file.resize((file.size() + 31) / 32 * 32);
  return file + std::string(4 << 14, '\1');
}

TEST(ReplacedFile, MetadataAndAssetsOutliveTheirFiles) {
  const test::TemporaryFolder folder;
  const std::string weights = folder.write("model.gguf", small_gguf());
  const std::string config = folder.write("folder/config.json", "{}");
  const sdk::Container gguf = core::ModelFile::open(test::registry(), weights).container;
  const sdk::Container assets = core::ModelFile::open(test::registry(), folder.path() + "/folder").container;
  fs::resize_file(weights, 0);
  fs::resize_file(config, 0);
  EXPECT_EQ(gguf.metadata.text("general.architecture"), "other");
  EXPECT_EQ(assets.assets.at(0).content, "{}");
  EXPECT_THAT(test::error_of([&] { gguf.tensors.at(0).decode(); }),
              HasSubstr("has changed since it was opened"));
}

TEST(ReplacedFile, AConversionFailsAndWritesNothing) {
  const test::TemporaryFolder folder;
  const std::string source = folder.write("model.gguf", small_gguf());
  const convert::Conversion conversion(test::registry(), core::ModelFile::open(test::registry(), source),
                                       folder.path() + "/out.apr", {.weights_only = true});
  fs::resize_file(source, 0);
  EXPECT_THAT(test::error_of([&] { conversion.run({}); }), HasSubstr("has changed since it was opened"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(ReplacedFile, EvictingKeepsWhatWasDetached) {
  const test::TemporaryFolder folder;
  const std::string content(1 << 18, 'x');
  const auto file = sdk::MappedFile::open(folder.write("file", content));
  file->detach(100);
  file->evict(50, content.size() - 50);
  EXPECT_TRUE(file->content() == content);
}

}  // namespace
}  // namespace aprhost
