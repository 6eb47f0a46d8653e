#include "io/data/dataset/index.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <utility>

#include "core/base/error.h"
#include "io/data/dataset/index.pb.h"
#include "io/data/dataset/setting_json.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

/// It also goes up when any format changes what it puts in its index.
constexpr uint32_t kIndexVersion = 2;

using Wire = google::protobuf::internal::WireFormatLite;

std::string pack_column(const std::vector<int64_t>& numbers) {
  size_t size = 0;
  for (const int64_t number : numbers) size += Wire::SInt64Size(number);
  std::string bytes(size, '\0');
  auto* end = reinterpret_cast<uint8_t*>(bytes.data());
  for (const int64_t number : numbers) end = Wire::WriteSInt64NoTagToArray(number, end);
  return bytes;
}

std::vector<int64_t> unpack_column(const std::string& bytes) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  std::vector<int64_t> numbers;
  for (uint64_t code = 0; stream.ReadVarint64(&code);)
    numbers.push_back(Wire::ZigZagDecode64(code));
  return numbers;
}

}  // namespace

Indexes::Indexes(Duty duty, std::string_view serialized) : duty_(duty) {
  proto::SealedIndexes sealed;
  proto::Indexes stored;
  if (serialized.size() > INT32_MAX ||
      !sealed.ParseFromArray(serialized.data(), static_cast<int>(serialized.size())) ||
      sealed.format_version() != kIndexVersion || sealed.checksum() != checksum(sealed.indexes()) ||
      !stored.ParseFromString(sealed.indexes())) {
    return;
  }
  if (stored.preparation_version() > 0) preparation_version_ = stored.preparation_version();
  for (const auto& entry : stored.indexes()) {
    Index index{.text = entry.text(), .facts = parse_setting(entry.facts(), entry.name())};
    for (const auto& column : entry.columns())
      index.columns.push_back(unpack_column(column.numbers()));
    for (const auto& remark : entry.remarks())
      index.remarks.push_back({remark.what(), remark.count(), remark.first()});
    entries_[entry.name()] = {entry.stamp(), std::make_shared<Index>(std::move(index))};
  }
}

std::shared_ptr<const Index> Indexes::get(const std::string& name,
                                          const std::function<uint64_t()>& stamp,
                                          const std::function<Index()>& make) {
  const auto found = entries_.find(name);
  if (duty_ == Duty::await) {
    if (found == entries_.end()) throw Awaited();
    return found->second.index;
  }
  const uint64_t now = stamp();
  if (found != entries_.end() && found->second.stamp == now) return found->second.index;
  const Entry made{now, std::make_shared<Index>(make())};
  return (entries_[name] = made).index;
}

std::shared_ptr<const Index> Indexes::find(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : found->second.index;
}

std::string Indexes::serialize() const {
  proto::Indexes stored;
  stored.set_preparation_version(preparation_version_.value_or(0));
  for (const auto& [name, own] : entries_) {
    auto& entry = *stored.add_indexes();
    entry.set_name(name);
    entry.set_stamp(own.stamp);
    for (const std::vector<int64_t>& column : own.index->columns)
      entry.add_columns()->set_numbers(pack_column(column));
    entry.set_text(own.index->text);
    entry.set_facts(to_json(own.index->facts));
    for (const auto& [what, count, first] : own.index->remarks) {
      auto& remark = *entry.add_remarks();
      remark.set_what(what);
      remark.set_count(count);
      remark.set_first(first);
    }
  }
  if (stored.ByteSizeLong() > INT32_MAX - 64)
    throw InputError("the data's index is over its limit of 2 GiB; pack the samples into shards");
  proto::SealedIndexes sealed;
  sealed.set_format_version(kIndexVersion);
  sealed.set_indexes(std::exchange(stored, {}).SerializeAsString());
  sealed.set_checksum(checksum(sealed.indexes()));
  return sealed.SerializeAsString();
}

}  // namespace tutti
