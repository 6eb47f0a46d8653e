#include "io/run/event_log.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <bit>
#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <chrono>

#include "io/run/event.pb.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".tutti";

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// TensorBoard reads a folder's files in the order of their names.
fs::path next_file(const fs::path& folder, bool keeps_earlier) {
  std::error_code shows_when_writing;
  fs::create_directory(folder, shows_when_writing);
  for (const auto& entry : fs::directory_iterator(folder, shows_when_writing)) {
    const std::string name = entry.path().filename();
    if (!keeps_earlier && name.starts_with(kEventFilePrefix) && name.ends_with(kSuffix))
      fs::remove(entry);
  }
  return folder / fmt::format("{}{:.6f}{}", kEventFilePrefix, unix_time(), kSuffix);
}

template <typename Number>
std::string little_endian(Number number) {
  const auto bytes =
      std::bit_cast<std::array<char, sizeof number>>(boost::endian::native_to_little(number));
  return {bytes.begin(), bytes.end()};
}

/// A record is its length and then its content, each followed by a masked CRC-32C.
std::string with_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + little_endian<uint32_t>(std::rotr<uint32_t>(crc.checksum(), 15) + 0xA282EAD8);
}

board::Value& value_of(board::Event& event, std::string_view tag) {
  board::Value& value = *event.mutable_summary()->add_values();
  value.set_tag(std::string(tag));
  return value;
}

}  // namespace

EventLog::EventLog(const fs::path& folder, std::optional<int64_t> resumed_step)
    : file_(next_file(folder, resumed_step.has_value()), O_WRONLY | O_CREAT | O_APPEND) {
  board::Event version;
  version.set_file_version("brain.Event:2");
  append(0, version);
  board::Event start;
  start.mutable_session()->set_status(1);
  append(resumed_step ? *resumed_step + 1 : 0, start);
}

void EventLog::add_scalar(int64_t step, std::string_view tag, double value) const {
  board::Event event;
  value_of(event, tag).set_number(static_cast<float>(value));
  append(step, event);
}

void EventLog::add_image(int64_t step, std::string_view tag, std::string_view png) const {
  constexpr size_t kWidthOffset = 16;
  if (png.size() < kWidthOffset + 8) return;
  const auto* sides = reinterpret_cast<const unsigned char*>(png.data() + kWidthOffset);
  board::Event event;
  board::Image& image = *value_of(event, tag).mutable_image();
  image.set_width(boost::endian::load_big_s32(sides));
  image.set_height(boost::endian::load_big_s32(sides + 4));
  image.set_encoded(std::string(png));
  append(step, event);
}

void EventLog::add_text(int64_t step, std::string_view tag, std::string_view text) const {
  std::string indented;
  while (!text.empty()) indented += fmt::format("    {}\n", take_line(text));
  board::Event event;
  board::Value& value = value_of(event, tag);
  value.mutable_metadata()->mutable_plugin()->set_name("text");
  value.mutable_texts()->set_type(7);
  value.mutable_texts()->add_texts(indented);
  append(step, event);
}

void EventLog::append(int64_t step, board::Event& event) const {
  event.set_wall_time(unix_time());
  event.set_step(step);
  const std::string content = event.SerializeAsString();
  file_.write(with_checksum(little_endian<uint64_t>(content.size())) + with_checksum(content));
}

}  // namespace tutti
