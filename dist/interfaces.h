#pragma once

// This host's network interfaces and addresses, for `launch.interface` and the health channel.

#include <string>
#include <vector>

namespace tutti {

/// One IPv4 address of a network interface that is up.
struct Interface {
  std::string name;
  std::string address;
  std::string subnet;  ///< "10.0.0.0/24"
  bool is_loopback = false;
};

std::vector<Interface> network_interfaces();

/// This host's interface with a name or a subnet. Throws an `InputError` that lists those there
/// are.
Interface find_interface(const std::string& name_or_subnet);

/// Whether an IPv4 address is one that the internet does not route: loopback, link-local, those of
/// RFC 1918, or those of RFC 6598, which overlay networks use.
bool is_private_address(const std::string& address);

/// The IPv4 addresses that a host's name stands for.
std::vector<std::string> addresses_of(const std::string& host);

}  // namespace tutti
