#include "libs/grammar/schema/formats.hpp"

#include <cfloat>
#include <cmath>
#include <vector>

#include "libs/grammar/schema/keywords.hpp"

namespace aprhost::grammar {
namespace {

using sdk::concat;

std::string whole(const std::string& pattern) { return concat("^(", pattern, ")$"); }

std::string date() {
  const std::string days =
      "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  return concat("((000[1-9]|00[1-9]\\d|0[1-9]\\d\\d|[1-9]\\d{3})-", days, "|(\\d\\d", fourth, "|", fourth,
                "00)-02-29)");
}

// Eight groups, or at most seven around one "::".
std::string ipv6() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int least, int most) {
    return concat("(", group, "(:", group, "){", least - 1, ",", most - 1, "})");
  };
  std::string pattern = concat(groups(8, 8), "|::", groups(1, 7), "?|", groups(7, 7), "::");
  for (int before = 1; before < 7; ++before) {
    pattern += concat("|", groups(before, before), "::", groups(1, 7 - before), "?");
  }
  return pattern;
}

std::string uuid(std::string_view version, std::string_view variant) {
  const std::string_view x = "[0-9a-fA-F]";
  return whole(concat(x, "{8}-", x, "{4}-", version, x, "{3}-", variant, x, "{3}-", x, "{12}"));
}

Format integers(std::string_view name, int bits, bool is_signed) {
  const long double count = std::ldexp(1.0L, is_signed ? bits - 1 : bits);
  return {.name = name, .range = {is_signed ? -count : 0, count - 1}};
}

std::vector<Format> list_formats() {
  const std::string clock = "([01]\\d|2[0-3]):[0-5]\\d";
  const std::string time = concat(clock, ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]", clock, ")");
  const std::string hours = "T(\\d{1,6}H(\\d{1,6}M(\\d{1,6}S)?)?|\\d{1,6}M(\\d{1,6}S)?|\\d{1,6}S)";
  const std::string days = "(\\d{1,3}Y(\\d{1,3}M(\\d{1,6}D)?)?|\\d{1,3}M(\\d{1,6}D)?|\\d{1,6}D)";
  const std::string octet = "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)";
  const std::string label = "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,31}";
  const std::string host = concat("(", label, "\\.)*[a-zA-Z](-?[a-zA-Z0-9]){0,31}");
  const std::string email = whole(concat("[\\w+'-]+(\\.[\\w+'-]+)*@(", label, "\\.)+[a-zA-Z]{2,24}"));
  const std::string letter = "([\\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2})";
  const std::string path = concat("(/", letter, "+)*/?(\\?(", letter, "|[/?])*)?(#(", letter, "|[/?])*)?");
  const std::string ipv4 = concat(octet, "(\\.", octet, "){3}");
  const std::string port = "[1-9]\\d{0,3}|[1-5]\\d{4}|6[0-4]\\d{3}|65[0-4]\\d\\d|655[0-2]\\d|6553[0-5]";
  const std::string uri = concat("([a-z][a-z0-9+.-]{0,15}://(", host, "|", ipv4, ")(:(", port, "))?|file:///",
                                 letter, "+)", path, "|(mailto|urn|tel):", letter, "+");
  const std::string reference = whole(concat(uri, "|([\\w.~-]+)?", path));
  const std::string base64 = whole("([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?");
  const std::string address = concat(ipv4, "|", ipv6());
  const std::string interface4 = concat(ipv4, "(/(3[0-2]|[12]?\\d))?");
  const std::string interface6 = concat("(", ipv6(), ")(/(12[0-8]|1[01]\\d|[1-9]?\\d))?");
  const std::string variable = "\\w+(\\.\\w+)*(\\*|:[1-9]\\d{0,2})?";
  const std::string pointer = "(/([^~/]|~[01])*)*";
  const std::string any_date = "[0-9]{4}-[0-9]{2}-[0-9]{2}";
  const std::string any_time = "[0-9]{2}:[0-9]{2}:[0-9]{2}(\\.[0-9]+)?([zZ]|[+-][0-9]{2}(:?[0-9]{2})?)";
  const std::string any_uri = "^[a-zA-Z][a-zA-Z0-9+.-]*:[^ ]*$";
  const std::string no_space = "^[^ ]*$";
  const std::string any_address = "[0-9a-fA-F.]*[:.][0-9a-fA-F:.]*(%[^ ]+)?";
  const std::string any_interface = whole(any_address + "(/[0-9.]+)?");
  return {
      {"date", whole(date()), whole(any_date)},
      {"time", whole(time), whole(any_time)},
      {"date-time", whole(concat(date(), "T", time)), whole(concat(any_date, "[tT ]", any_time))},
      {"duration", whole(concat("P(", days, "(", hours, ")?|", hours, "|\\d{1,4}W)")),
       "^[+-]?[pP][tT]?[0-9][0-9.,YMWDTHSymwdths]+$"},
      {"email", email, "@", 254},
      {"hostname", whole(host), "^[a-zA-Z0-9.-]+$", 253},
      {"ipv4", whole(ipv4)},
      {"ipv6", whole(ipv6()), "^[0-9a-fA-F]*:[0-9a-fA-F:.]+$"},
      {"uri", whole(uri), any_uri},
      {"uri-reference", reference, no_space},
      {"uri-template",
       whole(concat("([\\w.~!$&()*+,;=:@/?#-]|%[0-9a-fA-F]{2}|\\{[+#./;?&]?", variable, "(,", variable,
                    ")*\\})*")),
       no_space},
      {"idn-email", email, "@", 254},
      {"idn-hostname", whole(host), "^[^ /:@]+$", 253},
      {"iri", whole(uri), any_uri},
      {"iri-reference", reference, no_space},
      {"uuid", uuid("[0-9a-fA-F]", "[0-9a-fA-F]")},
      {"uuid4", uuid("4", "[89abAB]")},
      {"json-pointer", whole(pointer)},
      {"relative-json-pointer", whole(concat("(0|[1-9]\\d{0,3})(#|", pointer, ")")),
       "^[0-9][0-9+-]*(#$|/|$)"},
      // These are pydantic's.
      {"uuid1", uuid("1", "[89abAB]")},
      {"uuid3", uuid("3", "[89abAB]")},
      {"uuid5", uuid("5", "[89abAB]")},
      {"uuid6", uuid("6", "[89abAB]")},
      {"uuid7", uuid("7", "[89abAB]")},
      {"uuid8", uuid("8", "[89abAB]")},
      {"ipvanyaddress", whole(address), whole(any_address)},
      {"ipv4interface", whole(interface4), "^[0-9.]+(/[0-9.]+)?$"},
      {"ipv6interface", whole(interface6), any_interface},
      {"ipvanyinterface", whole(concat(interface4, "|", interface6)), any_interface},
      {"base64url", whole("([\\w-]{4})*([\\w-]{2}(==)?|[\\w-]{3}=?)?")},
      {"byte", base64},
      {"base64", base64},
      integers("int8", 8, true),
      integers("int16", 16, true),
      integers("int32", 32, true),
      integers("int64", 64, true),
      integers("uint8", 8, false),
      integers("uint16", 16, false),
      integers("uint32", 32, false),
      integers("uint64", 64, false),
      integers("uint", 64, false),
      {.name = "float", .range = {-FLT_MAX, FLT_MAX}},
  };
}

}  // namespace

const Format* format_of(const sdk::Json& subschema) {
  const auto* name = keyword_of(subschema, "format").get_ptr<const std::string*>();
  if (name == nullptr) return nullptr;
  static const std::vector<Format> formats = list_formats();
  for (const Format& format : formats) {
    if (format.name == *name) return &format;
  }
  return nullptr;
}

}  // namespace aprhost::grammar
