#include "aprhost/sdk/packed_metadata.hpp"
#include "plugins/formats/gguf/gguf.hpp"
#include "plugins/formats/shared/layout.hpp"
#include "plugins/formats/shared/tensor_writer.hpp"

namespace aprhost::formats {
namespace {

using sdk::put;

std::string make_header(const sdk::Container& container, uint64_t alignment) {
  std::string header = "GGUF";
  put<uint32_t>(header, 3);
  put<uint64_t>(header, container.tensors.size());
  put<uint64_t>(header, container.metadata.size());
  sdk::pack_metadata(header, container.metadata);

  uint64_t offset = 0;
  for (const sdk::Tensor& tensor : container.tensors) {
    const std::optional<uint32_t> type = Gguf::id_of(tensor.type().name);
    if (!type) refuse_to_store(tensor, "GGUF has no such type");
    if (tensor.shape().size() > Gguf::kMaxRank || tensor.value_count() == 0) {
      refuse_to_store(tensor, "GGUF has no such shape");
    }
    sdk::pack_text(header, tensor.name());
    put<uint32_t>(header, tensor.shape().size());
    for (size_t i = tensor.shape().size(); i-- > 0;) put(header, tensor.shape()[i]);
    put(header, *type);
    put(header, offset);
    offset += round_up(tensor.byte_count(), alignment);
  }
  return header;
}

}  // namespace

void Gguf::write(sdk::Container container, const sdk::Output& output) {
  if (!container.assets.empty()) {
    sdk::fail(sdk::Status::kCannotLoad, "GGUF has no place for the file ", container.assets.front().name);
  }
  const uint64_t step = alignment(container.metadata);
  TensorWriter data(output, "", round_up(make_header(container, step).size(), step));
  for (const sdk::Tensor& tensor : container.tensors) data.append(tensor, step);
  container.metadata = output.final_metadata();
  output.write("", 0, make_header(container, step));
}

}  // namespace aprhost::formats
