#include "libs/hub/token.hpp"

#include <unistd.h>

#include <algorithm>
#include <boost/property_tree/ini_parser.hpp>
#include <ctime>
#include <fstream>
#include <sstream>

#include "aprhost/sdk/file_draft.hpp"
#include "aprhost/sdk/json.hpp"
#include "aprhost/sdk/log.hpp"
#include "aprhost/sdk/mapped_file.hpp"
#include "aprhost/sdk/text.hpp"
#include "libs/hub/files.hpp"
#include "libs/hub/http.hpp"
#include "libs/hub/url.hpp"

namespace aprhost::hub {
namespace {

namespace fs = std::filesystem;
using Logins = boost::property_tree::ptree;  // stored_tokens: an INI file with a section for each.
using Login = boost::property_tree::ptree;

constexpr int64_t kRenewalMarginSeconds = 86400;
constexpr size_t kMaxGrantBytes = 1 << 20;

std::string one_token(std::string text, std::string_view source) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  if (sdk::printable(text) != text)
    sdk::fail(sdk::Status::kBadArgument, source, " must hold one token on one line");
  return text;
}

// In a shared HF_HOME the file may be another user's.
std::string token_in(const std::string& path) {
  if (::access(path.c_str(), R_OK) != 0) return "";
  return one_token(std::string(sdk::without_bom(sdk::MappedFile::open(path)->content())), path);
}

Logins read_logins(const std::string& path) {
  Logins logins;
  if (std::ifstream file(path); file) boost::property_tree::read_ini(file, logins);
  return logins;
}

// The login that `token` came from, if it can and should be renewed.
Login* expiring_login(Logins& logins, const std::string& token) {
  for (auto& [name, login] : logins) {
    if (login.get("hf_token", "") == token && login.count("refresh_token") != 0 &&
        login.get("expires_at", INT64_MAX) <= std::time(nullptr) + kRenewalMarginSeconds) {
      return &login;
    }
  }
  return nullptr;
}

// A renewal saves the login and then the token. In between, the token belongs to no login.
bool may_be_half_renewed(const Logins& logins, const std::string& token) {
  const auto is_renewable = [](const auto& entry) { return entry.second.count("refresh_token") != 0; };
  const auto holds_token = [&](const auto& entry) { return entry.second.get("hf_token", "") == token; };
  return std::any_of(logins.begin(), logins.end(), is_renewable) &&
         std::none_of(logins.begin(), logins.end(), holds_token);
}

void renew(const Settings& settings, Login& login) {
  std::string body;
  const auto receive = [&](const Response&, std::string_view bytes) {
    return (body += bytes).size() < kMaxGrantBytes;
  };
  const std::string form =
      sdk::concat("grant_type=refresh_token&refresh_token=", url_encode(login.get("refresh_token", "")),
                  "&client_id=", url_encode(settings.oauth_client));
  Http http(settings, "");
  const Response response =
      http.send({.url = settings.endpoint + "/oauth/token",
                 .receive = receive,
                 .restart = [&] { body.clear(); },
                 .follow = [&](const Response& hop) { return http.is_hub(hop.location); },
                 .form = form});
  // A parser's message could quote a token.
  const sdk::Json grant = sdk::Json::parse(body, nullptr, /*allow_exceptions=*/false);
  const auto text = [&](const char* key) {
    return grant.contains(key) && grant[key].is_string() ? one_token(grant[key], "the hub's answer") : "";
  };
  if (text("access_token").empty())
    sdk::fail(sdk::Status::kNetworkError, "the hub gave no new one (HTTP ", response.status, ')');
  login.put("hf_token", text("access_token"));
  if (!text("refresh_token").empty()) login.put("refresh_token", text("refresh_token"));
  login.erase("expires_at");
  if (grant.contains("expires_in") && grant["expires_in"].is_number_integer())
    login.put("expires_at", std::time(nullptr) + grant["expires_in"].get<int32_t>());
}

// The hub may accept a refresh token only once, so one process uses it, and only if it can save the next.
void renew_if_expiring(const Settings& settings) {
  const fs::path folder = fs::absolute(settings.token_file).parent_path();
  const std::string path = folder / "stored_tokens";
  Logins logins = read_logins(path);
  const std::string token = token_in(settings.token_file);
  if (expiring_login(logins, token) == nullptr && !may_be_half_renewed(logins, token)) return;
  const FileLock lock(path + ".lock", "renewing the token");
  logins = read_logins(path);
  const std::string old_token = token_in(settings.token_file);
  Login* login = expiring_login(logins, old_token);
  if (login == nullptr) return;
  sdk::FileDraft logins_draft(path);
  sdk::FileDraft token_draft(settings.token_file);
  renew(settings, *login);
  std::ostringstream text;
  boost::property_tree::write_ini(text, logins);
  logins_draft.append(text.str());
  logins_draft.commit();
  // The user may have switched to another login meanwhile.
  if (token_in(settings.token_file) != old_token) return;
  token_draft.append(login->get("hf_token", ""));
  token_draft.commit();
}

}  // namespace

std::string current_token(const Settings& settings) {
  if (!settings.token.empty()) return one_token(settings.token, "HF_TOKEN");
  if (token_in(settings.token_file).empty()) return "";
  try {
    renew_if_expiring(settings);
  } catch (const std::runtime_error& error) {
    sdk::warn("the token from 'hf auth login' was not renewed: ", error.what());
  }
  return token_in(settings.token_file);
}

}  // namespace aprhost::hub
