// The neutral container. Its parts keep their own bytes alive, so they may outlive it.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "aprhost/abi/container.h"
#include "aprhost/sdk/metadata.hpp"
#include "aprhost/sdk/tensor.hpp"

namespace aprhost::sdk {

constexpr std::string_view kGgufDialect = "gguf";
constexpr std::string_view kHuggingFaceDialect = "huggingface";

struct Asset {
  static Asset owned(std::string name, std::string content);

  std::string name;
  std::string_view content;
  std::shared_ptr<const void> owner;
};

struct Container {
  // Borrows `container`, which `owner` keeps alive if it is given.
  static Container from_abi(const aprh_container& container, const std::shared_ptr<const void>& owner = {});

  const Tensor* find_tensor(std::string_view name) const;
  const Asset* find_asset(std::string_view name) const;

  std::string dialect;
  Metadata metadata;
  std::vector<Tensor> tensors;
  std::vector<Asset> assets;
};

// A container together with its description for the ABI.
class AbiContainer {
 public:
  explicit AbiContainer(Container container);

  const aprh_container* get() const { return &abi_; }

 private:
  Container container_;
  std::vector<aprh_entry> metadata_;
  AbiTensors tensors_;
  std::vector<aprh_asset> assets_;
  aprh_container abi_;
};

}  // namespace aprhost::sdk
