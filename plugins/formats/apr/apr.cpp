#include "plugins/formats/apr/apr.hpp"

#include "aprhost/sdk/plugin.hpp"

APRH_PLUGIN(APRH_FORMAT_ID, aprhost::sdk::format_api<aprhost::formats::Apr>())
