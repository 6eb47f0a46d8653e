#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "io/files/file.h"
#include "launch/cluster/hosts.h"

namespace tutti {
namespace {

constexpr size_t kMostHostFileBytes = size_t{1} << 20;
constexpr int kMostSlots = 1 << 16;

/// It is handed to ssh and to mpirun, so it must not look like an option or a list.
bool is_host_name(std::string_view name) {
  const auto is_letter = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0;
  };
  return !name.empty() && is_letter(name.front()) && std::ranges::all_of(name, [&](char letter) {
    return is_letter(letter) || letter == '.' || letter == '-' || letter == '_';
  });
}

int slot_count(std::string_view text, const Origin& line) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 1 || count > kMostSlots)
    line.reject(fmt::format("slots must be a number from 1 to {}, not '{}'", kMostSlots, text));
  return count;
}

/// Hosts' names and keys have no letter case, but users' names do.
std::optional<Host> parse_line(std::string text, const Origin& line) {
  text.erase(std::min(text.find('#'), text.size()));
  Host host;
  if (const size_t at = text.find('@'); at != std::string::npos) {
    const size_t start = text.find_first_not_of(" \t");
    host.user = text.substr(start, at - start);
    if (!is_host_name(host.user)) line.reject(fmt::format("'{}' is not a user's name", host.user));
    text.erase(0, at + 1);
  }
  std::ranges::transform(text, text.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  std::istringstream words(text);
  if (!(words >> host.name) && host.user.empty()) return std::nullopt;
  if (const size_t colon = host.name.find(':'); colon != std::string::npos) {
    host.slots = slot_count(std::string_view(host.name).substr(colon + 1), line);
    host.name.resize(colon);
  }
  if (!is_host_name(host.name))
    line.reject(fmt::format("'{}' is not a host's name or IPv4 address", host.name));
  for (std::string word; words >> word;) {
    if (word.starts_with("max_slots=") || word.starts_with("max-slots=")) continue;
    if (!word.starts_with("slots=") || host.slots)
      line.reject(fmt::format("'{}' is not understood; write 'HOST' or 'HOST slots=N'", word));
    host.slots = slot_count(std::string_view(word).substr(word.find('=') + 1), line);
  }
  return host;
}

bool is_this_host(const std::string& name, const std::string& own_name) {
  if (strcasecmp(name.c_str(), own_name.c_str()) == 0) return true;
  const std::vector<Interface> own = network_interfaces();
  return std::ranges::any_of(addresses_of(name), [&](const std::string& address) {
    return std::ranges::count(own, address, &Interface::address) > 0;
  });
}

}  // namespace

Hosts parse_hosts(std::string_view text, const std::string& source) {
  if (text.size() > kMostHostFileBytes)
    throw InputError(fmt::format("{} is over 1 MiB, which no host file is", source));
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  Hosts hosts;
  for (Origin line{source, 1}; !text.empty(); ++line.line) {
    const std::optional<Host> host = parse_line(std::string(take_line(text)), line);
    if (!host) continue;
    const auto earlier = std::ranges::find(hosts, host->name, &Host::name);
    if (earlier == hosts.end()) {
      hosts.push_back(*host);
    } else {
      earlier->slots = std::min(earlier->slots.value_or(1) + host->slots.value_or(1), kMostSlots);
    }
  }
  if (hosts.empty()) throw InputError(source + " names no host");
  return hosts;
}

Hosts read_hosts(const std::optional<std::filesystem::path>& file) {
  if (!file) return {{.name = "localhost", .is_local = true}};
  Hosts hosts;
  try {
    hosts = parse_hosts(read_file(*file, kMostHostFileBytes + 1), file->string());
  } catch (const IoError& error) {
    throw InputError(error.what());
  }
  const std::string own_name = single_process()->host_name();
  const auto local = std::ranges::find_if(
      hosts, [&](const Host& host) { return is_this_host(host.name, own_name); });
  if (local == hosts.end()) {
    throw InputError(
        fmt::format("{} does not name this host, {}. Rank 0 runs here, with the run folder; add "
                    "it, or launch from one of those",
                    file->string(), own_name));
  }
  local->is_local = true;
  std::rotate(hosts.begin(), local, local + 1);
  return hosts;
}

}  // namespace tutti
