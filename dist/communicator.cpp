#include "dist/communicator.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "core/base/error.h"

namespace tutti {
namespace {

std::string this_host() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

}  // namespace

std::string_view name_of(Collective collective) {
  constexpr std::array kNames = {"broadcast", "all-reduce", "all-to-all", "all-gather",
                                 "reduce-scatter"};
  return kNames.at(static_cast<size_t>(collective));
}

Communicator::Communicator(Membership membership)
    : membership_(membership), host_name_(this_host()) {}

Communicator::Ticket Communicator::start(const Transfer& transfer, Stream& stream) {
  check(transfer);
  if (transfer.output == transfer.input && transfer.count > 0 &&
      !works_in_place(transfer.collective)) {
    throw Error(fmt::format("{}: the output cannot be the input", name_of(transfer.collective)));
  }
  return start_checked(transfer, stream);
}

void Communicator::check(const Transfer& transfer) const {
  using enum Collective;
  const Collective collective = transfer.collective;
  const bool splits = collective == all_to_all || collective == reduce_scatter;
  if (sums(collective) && (size_of(transfer.dtype) < 4 || is_unsigned(transfer.dtype))) {
    throw Error(fmt::format("{}: cannot sum {}; cast it to float32, float64, int32 or int64",
                            name_of(collective), name_of(transfer.dtype)));
  }
  if (transfer.count < 0 || (splits && transfer.count % size() != 0)) {
    throw Error(fmt::format("{}: cannot split {} elements equally among {} ranks",
                            name_of(collective), transfer.count, size()));
  }
  if (transfer.root < 0 || transfer.root >= size()) {
    throw Error(fmt::format("{}: there is no rank {} among {} ranks", name_of(collective),
                            transfer.root, size()));
  }
}

int64_t Communicator::bytes_to_send(const Transfer& transfer) const {
  const int64_t count = transfer.count;
  const int64_t own = shard_start(count, rank() + 1) - shard_start(count, rank());
  const int64_t scattered = count - own;
  const int64_t gathered = own * (size() - 1);
  int64_t elements = 0;
  switch (transfer.collective) {
    case Collective::broadcast:
      elements = rank() == transfer.root ? scattered + gathered : gathered - own;
      break;
    case Collective::all_reduce: elements = scattered + gathered; break;
    case Collective::all_to_all:
    case Collective::reduce_scatter: elements = scattered; break;
    case Collective::all_gather: elements = count * (size() - 1); break;
  }
  return elements * static_cast<int64_t>(size_of(transfer.dtype));
}

}  // namespace tutti
