// Options as a program that was built against any version passes them.
#pragma once

#include "aprhost/aprhost.hpp"

namespace aprhost::api {

// Each gives a copy in which the members that a shorter `struct_size` lacks have their defaults. A longer one
// throws kBadArgument, since its new members would be ignored.
LoadOptions completed(const LoadOptions& options);
ConvertOptions completed(const ConvertOptions& options);
GenerateOptions completed(const GenerateOptions& options);
ChatOptions completed(const ChatOptions& options);

}  // namespace aprhost::api
