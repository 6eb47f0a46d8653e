#pragma once

// Gradient compression: the interface of a compressor, and error feedback around it. The built-in
// ones are in codecs/.

#include "core/options/registry.h"
#include "dist/communicator.h"
#include "dist/packing.h"

#pragma GCC visibility push(default)
namespace tutti {

/// How numbers are encoded on their way between ranks. A codec is made of tensor ops and
/// collectives, so it is compiled with the step and runs on any device. Use it through a `Channel`.
class Codec {
 public:
  /// A flat float32 vector that every rank has its own version of.
  struct Message {
    const Tensor& flat;
    const Packing& packing;
    const Variables& state;  ///< From `make_state`.
  };
  struct Delivery {
    Tensor sum;     ///< Of what the ranks sent, with the same bits on all of them.
    Tensor unsent;  ///< What a lossy codec left out of this rank's message.
  };

  virtual ~Codec() = default;

  /// Whether it loses more than rounding would. What it leaves out is then sent with later
  /// messages. A codec that is not lossy must carry a NaN or an infinity to every rank.
  virtual bool is_lossy() const { return false; }
  /// Whether it delays some entries so long that momentum is better applied before it (momentum
  /// correction).
  virtual bool wants_momentum_first() const { return false; }
  /// Whether it sends so few entries, `kSparseRatio` or less, that an adaptive optimiser must run
  /// before it.
  virtual bool is_sparse() const { return false; }
  static constexpr double kSparseRatio = 0.1;
  /// What the length of a message must be a multiple of.
  virtual int64_t length_multiple(int /*ranks*/) const { return 1; }
  /// What it keeps between messages of one packing, named after the pieces and equal on all ranks.
  virtual Variables make_state(const Packing& /*packing*/, Backend& /*backend*/) const {
    return {};
  }

  virtual Delivery exchange(Communicator& communicator, const Message& message) const = 0;
  /// This rank's shard of the sum, as from `reduce_scatter`. A lossy codec need not offer it.
  virtual Tensor sum_shard(Communicator& communicator, const Tensor& flat) const;
};

/// The choices for `sync.compression`.
Registry<Codec>& codecs();

/// The codec `none`.
const Codec& uncompressed();
std::unique_ptr<Codec> make_uncompressed();

/// A message that is summed over the ranks again and again, and its codec's state.
class Channel {
 public:
  /// The packing is padded as the codec requires of so many ranks.
  Channel(const Codec& codec, const Packing& packing, int ranks, Backend& backend);

  const Packing& packing() const { return packing_; }
  /// With a lossy codec, what earlier messages left out is added first: error feedback.
  Tensor sum(Communicator& communicator, const Tensor& flat) const;
  SavedStates state() const;

 private:
  const Codec* codec_;
  Packing packing_;
  Variables state_;
  Variable residual_;
};

}  // namespace tutti
#pragma GCC visibility pop
