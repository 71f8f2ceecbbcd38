// The user's access token, as huggingface_hub finds it.
#pragma once

#include <string>

#include "libs/hub/settings.hpp"

namespace aprhost::hub {

// HF_TOKEN, else the content of the token file; empty if there is neither. A token from `hf auth login` that
// is about to expire is first renewed, and saved where that command keeps it.
std::string current_token(const Settings& settings);

}  // namespace aprhost::hub
