// Writing a backend plugin in C++. aprhost/abi/backend.h states the contract.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "aprhost/abi/backend.h"
#include "aprhost/sdk/boundary.hpp"
#include "aprhost/sdk/graph.hpp"

namespace aprhost::sdk {

constexpr uint32_t kPageTokens = APRH_PAGE_TOKENS;

class Program {
 public:
  virtual ~Program() = default;
  virtual void step(const aprh_batch& batch, const aprh_output& output) = 0;
};

// Fills `top` with the best of one row's logits, in the order that aprh_output asks for.
void select_top(std::span<const float> logits, std::span<aprh_candidate> top);

// The table for a class with:
//
//   explicit Backend(std::string_view device);
//   std::string description() const;
//   std::unique_ptr<Program> compile(Graph graph, const aprh_limits& limits);
template <class Backend>
const aprh_backend_api* backend_api() {
  static constexpr aprh_backend_api kApi = {
      .struct_size = sizeof(aprh_backend_api),
      .open =
          [](aprh_str device, aprh_backend** backend, aprh_text_sink* description, aprh_error* error) {
            return guard(error, [&] {
              auto opened = std::make_unique<Backend>(view(device));
              append(description, opened->description());
              *backend = wrap<aprh_backend>(opened.release());
            });
          },
      .close = [](aprh_backend* backend) { delete &unwrap<Backend>(backend); },
      .compile =
          [](aprh_backend* backend, const aprh_graph* graph, const aprh_limits* limits,
             aprh_program** program, aprh_error* error) {
            return guard(error, [&] {
              std::unique_ptr<Program> compiled =
                  unwrap<Backend>(backend).compile(Graph::from_abi(*graph), *limits);
              *program = wrap<aprh_program>(compiled.release());
            });
          },
      .destroy = [](aprh_program* program) { delete &unwrap<Program>(program); },
      .step =
          [](aprh_program* program, const aprh_batch* batch, const aprh_output* output, aprh_error* error) {
            return guard(error, [&] { unwrap<Program>(program).step(*batch, *output); });
          },
  };
  return &kApi;
}

}  // namespace aprhost::sdk
