// What every generated kernel starts with. NVRTC has no standard library, so this stands alone.
//
// An element is stored in its own type. In a register it is a float, a double, an i64 or a u64:
// `upcast` takes it there, and `downcast` back.

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using Bits = u64;

struct Bool {
  u8 bits;
};
struct Half {
  u16 bits;
};
struct BFloat {
  u16 bits;
};

constexpr int kThreads = 256;
constexpr int kWarp = 32;

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;

#ifdef __CUDA_ARCH__
inline float from_float16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
inline u16 to_float16(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

inline u16 round_to_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const u32 bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
#endif
}

inline double infinity() { return __longlong_as_double(0x7ff0000000000000); }
inline double not_a_number() { return __longlong_as_double(0x7ff8000000000000); }

template <typename T>
auto upcast(T x) {
  if constexpr (kSame<T, Half>)
    return from_float16(x.bits);
  else if constexpr (kSame<T, BFloat>)
    return __uint_as_float(u32(x.bits) << 16);
  else if constexpr (kSame<T, Bool>)
    return i64(x.bits != 0);
  else if constexpr (kSame<T, float> || kSame<T, double>)
    return x;
  else if constexpr (T(-1) < T(1))
    return i64(x);
  else
    return u64(x);
}

// As Scalar::store.
template <typename T, typename Wide>
T downcast(Wide x) {
  if constexpr (kSame<T, Half>)
    return {to_float16(float(x))};
  else if constexpr (kSame<T, BFloat>)
    return {round_to_bfloat16(float(x))};
  else if constexpr (kSame<T, Bool>)
    return {u8(x != 0)};
  else if constexpr (kSame<T, float> || kSame<T, double>)
    return T(x);
  else if constexpr (kSame<Wide, i64> || kSame<Wide, u64>)
    return T(x);
  else {
    constexpr Wide kLimit = 0x1p63;
    if (kSame<T, u64> && x >= kLimit) return T(x >= 2 * kLimit ? ~0ULL : u64(x));
    return T(x != x ? 0 : x >= kLimit ? i64(~0ULL >> 1) : i64(x < -kLimit ? -kLimit : x));
  }
}

template <typename T, typename Wide>
auto rounded(Wide x) {
#if __CUDA_ARCH__ >= 800
  // Converting a pair with a zero as its lower half gives the float in one instruction.
  if constexpr (kSame<T, BFloat>) {
    u32 bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(float(x)), "f"(0.0f));
    return __uint_as_float(bits);
  }
#endif
  return upcast(downcast<T>(x));
}

// One coordinate of a flat position. Unsigned division by a constant is the cheapest.
inline i32 digit(i32 i, i32 period, i32 size) { return u32(i) / u32(period) % u32(size); }
inline i64 digit(i64 i, i64 period, i64 size) { return u64(i) / u64(period) % u64(size); }

// N elements that move in one access of up to 16 bytes.
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

template <int N, typename T>
Pack<T, N> repeated(T x) {
  Pack<T, N> pack;
#pragma unroll
  for (int v = 0; v < N; ++v) pack.at[v] = x;
  return pack;
}

template <int N, typename T>
Pack<T, N> load(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <int N, typename T>
Pack<T, N> load(const T* from, i64 stride) {
  Pack<T, N> pack;
#pragma unroll
  for (int v = 0; v < N; ++v) pack.at[v] = from[v * stride];
  return pack;
}

template <int N, typename T>
void store(Pack<T, N> pack, T* to) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

template <int N, typename T>
void store(Pack<T, N> pack, T* to, i64 stride) {
#pragma unroll
  for (int v = 0; v < N; ++v) to[v * stride] = pack.at[v];
}

// A pack of one stands for as many equal elements as are needed.
template <typename T, int N>
T element(const Pack<T, N>& pack, int v) {
  return pack.at[N == 1 ? 0 : v];
}

template <int N, int... kOthers>
constexpr int kWidest = N > kWidest<kOthers...> ? N : kWidest<kOthers...>;
template <int N>
constexpr int kWidest<N> = N;

template <typename T, int N>
auto upcast_each(Pack<T, N> pack) {
  Pack<decltype(upcast(T())), N> wide;
#pragma unroll
  for (int v = 0; v < N; ++v) wide.at[v] = upcast(pack.at[v]);
  return wide;
}

template <typename T, int N, typename Wide, int M>
Pack<T, N> downcast_each(Pack<Wide, M> wide) {
  Pack<T, N> pack;
#pragma unroll
  for (int v = 0; v < N; ++v) pack.at[v] = downcast<T>(element(wide, v));
  return pack;
}

template <typename T, auto kOp, typename... Wide, int... N>
auto apply(Pack<Wide, N>... operands) {
  Pack<decltype(upcast(T())), kWidest<N...>> result;
#pragma unroll
  for (int v = 0; v < kWidest<N...>; ++v) result.at[v] = rounded<T>(kOp(element(operands, v)...));
  return result;
}

// Joins kWidth terms into a total each, or into the only one.
template <int kWidth, auto kJoin, typename T, int N, int M>
void accumulate(Pack<T, N>& totals, Pack<T, M> terms) {
#pragma unroll
  for (int v = 0; v < kWidth; ++v) totals.at[N == 1 ? 0 : v] = kJoin(element(totals, v), element(terms, v));
}

__shared__ Pack<u64, 4> scratch[kThreads];

template <int kLanes, int kStride, typename T, T (*kJoin)(T, T)>
T combine(T value);

// Reduces the totals of kLanes threads that are kStride apart, in a fixed order, and gives each of
// them the result. Both numbers are powers of two. Every thread of the block must call it.
template <int kLanes, int kStride, auto kJoin, typename T, int N>
void combine_each(Pack<T, N>& totals) {
  constexpr int kSpan = kLanes * kStride;
  constexpr int kStep = kStride > kWarp ? kStride : kWarp;
  if constexpr (sizeof(totals) > sizeof(scratch[0])) {
#pragma unroll
    for (T& total : totals.at) total = combine<kLanes, kStride, T, kJoin>(total);
  } else {
#pragma unroll
    for (int distance = kStride; distance < kSpan && distance < kWarp; distance *= 2) {
#pragma unroll
      for (T& total : totals.at) total = kJoin(total, __shfl_xor_sync(~0U, total, distance));
    }
    if constexpr (kSpan > kStep) {
      Pack<T, N>* all = reinterpret_cast<Pack<T, N>*>(scratch);
      if (threadIdx.x % kStep < kStride) all[threadIdx.x] = totals;
      __syncthreads();  // All have written.
      const Pack<T, N>* first = all + threadIdx.x / kSpan * kSpan + threadIdx.x % kStride;
      totals = *first;
#pragma unroll
      for (int i = kStep; i < kSpan; i += kStep) accumulate<N, kJoin>(totals, first[i]);
      __syncthreads();  // All have read.
    }
  }
}

template <int kLanes, int kStride, typename T, T (*kJoin)(T, T)>
T combine(T value) {
  Pack<T, 1> total = {{value}};
  combine_each<kLanes, kStride, kJoin>(total);
  return total.at[0];
}

// Whether this block is the last of so many to get here, and so sees all that they have written.
// The counter ends at 0 again. Every thread of the block must call it.
inline bool arrives_last(u32* counter, u32 blocks) {
  u64& earlier = scratch[0].at[0];
  __syncthreads();  // All have written what the fence publishes.
  if (threadIdx.x == 0) {
    __threadfence();
    earlier = atomicInc(counter, blocks - 1);
    __threadfence();
  }
  __syncthreads();  // The count is known.
  const bool is_last = earlier == blocks - 1;
  __syncthreads();  // All have seen it.
  return is_last;
}

// In the host's memory, which the host looks at whenever it has waited for the device.
struct Fault {
  volatile i64 index, size, is_set;
};

// The position that an index names along an axis, or else -1 and a fault for the host.
inline i64 checked(i64 index, i64 size, Fault* fault) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  fault->index = index;
  fault->size = size;
  __threadfence_system();
  fault->is_set = 1;
  return -1;
}

// Entries of a table that are `stride` apart. A pack's N elements are `step` apart in each entry.
template <int N, typename T, typename Whole, int M>
auto gather(const T* table, i64 step, Pack<Whole, M> index, i64 size, i64 stride, Fault* fault) {
  Pack<T, kWidest<N, M>> pack;
  i64 place = 0;
#pragma unroll
  for (int v = 0; v < kWidest<N, M>; ++v) {
    if (v < M) place = checked(index.at[v], size, fault);
    pack.at[v] = place < 0 ? T{} : table[v * step + place * stride];
  }
  return upcast_each(pack);
}

// As RandomStream::block.
inline Pack<u32, 4> philox(u64 block, u64 step, u64 key) {
  Pack<u32, 4> c = {{u32(block), u32(block >> 32), u32(step), u32(step >> 32)}};
  u32 key0 = u32(key);
  u32 key1 = u32(key >> 32);
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const u64 a = 0xD2511F53ULL * c.at[0];
    const u64 b = 0xCD9E8D57ULL * c.at[2];
    c = {{u32(b >> 32) ^ c.at[1] ^ key0, u32(b), u32(a >> 32) ^ c.at[3] ^ key1, u32(a)}};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return c;
}

// Words `first`, `first + stride` and so on of a stream.
template <int N>
Pack<u64, N> random_words(u64 key, u64 step, u64 first, i64 stride) {
  Pack<u64, N> words;
  Pack<u32, 4> block;
#pragma unroll
  for (int v = 0; v < N; ++v) {
    const u64 word = first + v * stride;
    const u32 place = word % 4;
    if (v == 0 || stride != 1 || place == 0) block = philox(word / 4, step, key);
    // An index that is not a constant would move the block out of the registers.
    words.at[v] = place == 0 ? block.at[0] : place == 1 ? block.at[1] : place == 2 ? block.at[2] : block.at[3];
  }
  return words;
}
