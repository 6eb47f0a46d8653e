#include "dist/interfaces.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/base/error.h"

namespace tutti {
namespace {

in_addr_t number_of(const sockaddr* address) {
  return reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr;
}

std::string dotted(in_addr_t number) {
  std::array<char, INET_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET, &number, text.data(), text.size());
}

}  // namespace

std::vector<Interface> network_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET ||
        (entry->ifa_flags & IFF_UP) == 0)
      continue;
    const in_addr_t address = number_of(entry->ifa_addr);
    const in_addr_t mask = number_of(entry->ifa_netmask);
    interfaces.push_back({entry->ifa_name, dotted(address),
                          fmt::format("{}/{}", dotted(address & mask), std::popcount(mask)),
                          (entry->ifa_flags & IFF_LOOPBACK) != 0});
  }
  freeifaddrs(first);
  return interfaces;
}

Interface find_interface(const std::string& name_or_subnet) {
  std::vector<std::string> known;
  for (const Interface& interface : network_interfaces()) {
    if (interface.name == name_or_subnet || interface.subnet == name_or_subnet) return interface;
    known.push_back(fmt::format("{} ({})", interface.name, interface.subnet));
  }
  throw InputError(
      fmt::format("there is no network interface '{}'; set launch.interface to one of {}",
                  name_or_subnet, fmt::join(known, ", ")));
}

bool is_private_address(const std::string& address) {
  // The first address of each range, and the length of its prefix.
  constexpr auto kRanges = std::to_array<std::pair<uint32_t, int>>({{0x0a000000, 8},
                                                                    {0x64400000, 10},
                                                                    {0x7f000000, 8},
                                                                    {0xa9fe0000, 16},
                                                                    {0xac100000, 12},
                                                                    {0xc0a80000, 16}});
  in_addr number{};
  return inet_pton(AF_INET, address.c_str(), &number) == 1 &&
         std::ranges::any_of(kRanges, [&](const auto& range) {
           return (ntohl(number.s_addr) ^ range.first) >> (32 - range.second) == 0;
         });
}

std::vector<std::string> addresses_of(const std::string& host) {
  const addrinfo wanted{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &wanted, &first) != 0) return {};
  std::vector<std::string> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next)
    addresses.push_back(dotted(number_of(entry->ai_addr)));
  freeaddrinfo(first);
  return addresses;
}

}  // namespace tutti
