#include "dist/agreement.h"

#include <fmt/core.h>

#include <set>
#include <sstream>

#include "dist/collectives.h"

namespace tutti {

ExitStatus exit_status_of(const std::exception& error) {
  if (const auto* shared = dynamic_cast<const JobError*>(&error)) return shared->status();
  return dynamic_cast<const InputError*>(&error) != nullptr ? ExitStatus::bad_input
                                                            : ExitStatus::failed;
}

void together(Communicator& communicator, const std::function<void()>& work) {
  std::string report;  // The status as one byte, then the message.
  try {
    work();
  } catch (const std::exception& error) {
    report = static_cast<char>(exit_status_of(error));
    if (communicator.rank() > 0)
      report += fmt::format("rank {} ({}): ", communicator.rank(), communicator.host_name());
    report += error.what();
  }
  for (const std::string& failure : all_gather(communicator, report)) {
    if (!failure.empty()) throw JobError(failure.substr(1), static_cast<ExitStatus>(failure[0]));
  }
}

std::string differences(const Facts& a, std::string_view a_place, const Facts& b,
                        std::string_view b_place) {
  std::set<std::string> keys;
  for (const Facts* facts : {&a, &b}) {
    for (const auto& [key, value] : *facts) keys.insert(key);
  }
  const auto value_in = [](const Facts& facts, const std::string& key) {
    return facts.contains(key) ? facts.at(key) : "not set";
  };
  constexpr int kMostLines = 12;
  std::string lines;
  int count = 0;
  for (const std::string& key : keys) {
    if (value_in(a, key) == value_in(b, key) || ++count > kMostLines) continue;
    lines += fmt::format("\n  {}: {} {}, {} {}", key, value_in(a, key), a_place, value_in(b, key),
                         b_place);
  }
  return count > kMostLines ? fmt::format("{}\n  and {} more", lines, count - kMostLines) : lines;
}

Facts broadcast_facts(Communicator& communicator, const Facts& facts) {
  std::string text;
  for (const auto& [key, value] : facts) text += key + '\0' + value + '\0';
  std::istringstream received(broadcast(communicator, text));
  Facts first;
  for (std::string key; std::getline(received, key, '\0');)
    std::getline(received, first[key], '\0');
  return first;
}

void require_agreement(Communicator& communicator, const Facts& facts) {
  const Facts first = broadcast_facts(communicator, facts);
  together(communicator, [&] {
    const std::string lines =
        differences(first, "on rank 0", facts, fmt::format("on rank {}", communicator.rank()));
    if (!lines.empty())
      throw InputError("every rank needs the same build, config and data, but these differ:" +
                       lines);
  });
}

}  // namespace tutti
