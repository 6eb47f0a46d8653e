#include "dist/mpi/round.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "core/base/error.h"

namespace tutti {
namespace {

/// MPI counts in `int`, so a longer message is sent in pieces. They arrive in order.
constexpr size_t kMaxPieceBytes = size_t{1} << 30;

/// An empty message is one empty piece.
template <typename Byte, typename Post>
void for_each_piece(std::span<Byte> bytes, const Post& post) {
  do {
    const size_t size = std::min(bytes.size(), kMaxPieceBytes);
    post(bytes.data(), static_cast<int>(size));
    bytes = bytes.subspan(size);
  } while (!bytes.empty());
}

struct Piece {
  int peer;
  std::optional<int> expected_bytes;  ///< Of a piece to receive.
};

bool has_wrong_size(const Piece& piece, const MPI_Status& status) {
  if (!piece.expected_bytes) return false;
  int bytes = 0;
  MPI_Get_count(&status, MPI_BYTE, &bytes);
  return status.MPI_ERROR == MPI_ERR_TRUNCATE || bytes != piece.expected_bytes;
}

}  // namespace

void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw IoError(fmt::format("MPI failed: {}", text.data()));
}

/// The three lists are parallel.
struct Round::Body {
  MPI_Comm ranks;
  std::vector<Piece> pieces;
  std::vector<MPI_Request> requests;
  std::vector<MPI_Status> statuses;
  int64_t bytes_sent = 0;

  MPI_Request* add(Piece piece) {
    pieces.push_back(piece);
    statuses.emplace_back();
    return &requests.emplace_back(MPI_REQUEST_NULL);
  }
};

Round::Round(MPI_Comm ranks) : body_(std::make_unique<Body>(Body{ranks})) {}
Round::Round(Round&&) noexcept = default;
Round& Round::operator=(Round&&) noexcept = default;
Round::~Round() = default;

int64_t Round::bytes_sent() const { return body_->bytes_sent; }

void Round::send(std::span<const std::byte> bytes, int peer, int tag) {
  body_->bytes_sent += std::ssize(bytes);
  for_each_piece(bytes, [&](const std::byte* data, int size) {
    check_mpi(MPI_Isend(data, size, MPI_BYTE, peer, tag, body_->ranks, body_->add({peer})));
  });
}

void Round::receive(std::span<std::byte> bytes, int peer, int tag) {
  for_each_piece(bytes, [&](std::byte* data, int size) {
    check_mpi(MPI_Irecv(data, size, MPI_BYTE, peer, tag, body_->ranks, body_->add({peer, size})));
  });
}

bool Round::finish() {
  auto& [ranks, pieces, requests, statuses, bytes_sent] = *body_;
  if (pieces.empty()) return true;
  int done = 0;
  int code = MPI_SUCCESS;
  // Open MPI tests for completion before it makes progress, so only a second test sees what the
  // first achieved.
  for (int test = 0; test < 2 && done == 0 && code == MPI_SUCCESS; ++test) {
    code = MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, statuses.data());
  }
  for (size_t i = 0; done != 0 && i < pieces.size(); ++i) {
    if (has_wrong_size(pieces[i], statuses[i])) {
      throw Error(fmt::format(
          "rank {} sent a message of the wrong size: the ranks are not in the same collective",
          pieces[i].peer));
    }
  }
  check_mpi(code);
  if (done == 0) return false;
  pieces.clear();
  requests.clear();
  statuses.clear();
  return true;
}

std::vector<int> Round::silent_peers() const {
  std::set<int> peers;
  for (size_t i = 0; i < body_->requests.size(); ++i) {
    int done = 0;
    check_mpi(MPI_Request_get_status(body_->requests[i], &done, MPI_STATUS_IGNORE));
    if (done == 0) peers.insert(body_->pieces[i].peer);
  }
  return {peers.begin(), peers.end()};
}

}  // namespace tutti
