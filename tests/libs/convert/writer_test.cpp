// The writers through the loader, with nothing that a conversion would add.
#include <gtest/gtest.h>

#include <cmath>

#include "aprhost/sdk/mapped_file.hpp"
#include "libs/convert/compare.hpp"
#include "libs/convert/destination.hpp"
#include "libs/convert/target.hpp"
#include "tests/support/support.hpp"

namespace aprhost::convert {
namespace {

using namespace std::string_literals;
using sdk::Tensor;
using sdk::Value;

std::string write(const sdk::Container& container, const std::string& path) {
  const Target target = Target::for_path(test::registry(), path);
  Destination destination(path, target.is_folder(), false);
  target.write(container, destination, [&] { return container.metadata; });
  destination.commit();
  return path;
}

sdk::Container read(const std::string& path) {
  return core::ModelFile::open(test::registry(), path).container;
}

sdk::Container golden() {
  sdk::Container container{.dialect = "huggingface"};
  container.metadata.append("general.name", Value::of_text("golden-v2"));
  container.metadata.append("general.version", Value::of_text("0.0.0-golden"));
  container.metadata.append("apr.model_type", Value::of_text("\"linear_regression\""));
  container.metadata.append("apr.created_at", Value::of_text("\"1700000000\""));
  container.metadata.append("apr.total_size", Value::of_text("0"));
  container.metadata.append("apr.param_count", Value::of_text("8"));
  container.tensors = {
      Tensor::from_floats("bias", {1}, std::vector<float>{0.125}),
      Tensor::from_floats("weights", {8}, std::vector<float>{1, 2, 0.5, -0.5, 4, -2, 0.25, 8})};
  return container;
}

TEST(Writer, GivesTheTestVectorOfApr) {
  const test::TemporaryFolder folder;
  const auto file = sdk::MappedFile::open(write(golden(), folder.path() + "/golden.apr"));
  ASSERT_EQ(file->size(), 516U);
  EXPECT_EQ(file->content().substr(40, 4), "\x02\x8c\xc0\x3b");
  EXPECT_EQ(file->content().substr(512), "\x35\x3f\x0f\x55");  // The CRC-32 of all before it.
}

TEST(Writer, AprKeepsWhatJsonCannotSay) {
  sdk::Container container = golden();
  container.metadata.append("tokenizer.ggml.tokens", Value::of_texts({"a", "\xFF\xFE", "\0"s}));
  container.metadata.append("tokenizer.ggml.scores",
                            Value::of_numbers(std::vector<float>{-INFINITY, NAN, -0.0F}));
  container.metadata.append("tokenizer.ggml.eos_token_id", Value::of(int8_t{2}));
  container.assets.push_back(sdk::Asset::owned("tokenizer.model", "\x80\0\xC0"s));
  const test::TemporaryFolder folder;
  const sdk::Container back = read(write(container, folder.path() + "/m.apr"));
  EXPECT_EQ(compare_metadata(container, back), std::vector<std::string>());
  EXPECT_EQ(compare_metadata(back, container), std::vector<std::string>());
}

TEST(Writer, AFolderGetsOnlyAModelsFiles) {
  const test::TemporaryFolder folder;
  for (const char* name : {"modeling.py", "../other.tiktoken"}) {
    sdk::Container container = golden();
    container.assets.push_back(sdk::Asset::owned(name, "text"));
    const std::string error = test::error_of([&] { write(container, folder.path() + "/out"); });
    EXPECT_TRUE(error.starts_with("4: '"s + name + "' is not")) << error;
  }
}

TEST(Compare, SeesOneBitOfOneValue) {
  sdk::Container changed = golden();
  changed.tensors[0] = Tensor::from_floats("bias", {1}, std::vector<float>{std::nextafter(0.125F, 1.0F)});
  EXPECT_EQ(compare_tensor_bytes(golden(), changed, {}), std::vector{"the bytes of tensor 'bias' differ"s});
  EXPECT_EQ(compare_tensor_bytes(golden(), golden(), {}), std::vector<std::string>());
}

}  // namespace
}  // namespace aprhost::convert
