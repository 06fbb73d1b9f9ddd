// All-reduce: each rank sums one shard from all its peers in fp32, and writes it to them all.
#include "common.cuh"

constexpr int kPeersInFlight = 8;

// One thread for each vector of this rank's shard.
extern "C" __global__ void all_reduce(Peers<const uint4> addends, Peers<uint4> sums,
                                      int shard_start, int shard_end, int num_ranks) {
  const int index = shard_start + blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= shard_end) return;
  Channels sum;
  for (int first = 0; first < num_ranks; first += kPeersInFlight) {
    uint4 loaded[kPeersInFlight];
#pragma unroll
    for (int i = 0; i < kPeersInFlight; ++i)
      loaded[i] = first + i < num_ranks ? load_once(addends[first + i] + index) : uint4{};
#pragma unroll
    for (int i = 0; i < kPeersInFlight; ++i) sum.add(Channels::of(loaded[i]), 1);
  }
  const uint4 result = sum.as_bf16();
  for (int peer = 0; peer < num_ranks; ++peer) store_global(sums[peer] + index, result);
}
