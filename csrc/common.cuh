// Only `wait` ever waits for another rank, and it is one warp. So ranks that share a GPU
// cannot starve each other, and the kernels that move data may fill the chip.
#pragma once

#include <primitives.cuh>

// The compiler is given the shape.
constexpr int kHidden = HIDDEN;
constexpr int kExperts = EXPERTS;
constexpr int kTopk = TOPK;

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;
constexpr int kVectorChannels = 8;  // of bf16, in 16 bytes
constexpr int kRowVectors = kHidden / kVectorChannels;

// Where one buffer lies on each rank.
template <typename T>
using Peers = T* const*;

// One vector of channels in fp32.
struct Channels {
  float at[kVectorChannels] = {};

  __device__ static Channels of(uint4 bf16) {
    const unsigned pairs[] = {bf16.x, bf16.y, bf16.z, bf16.w};
    Channels channels;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      channels.at[2 * i] = __uint_as_float(pairs[i] << 16);
      channels.at[2 * i + 1] = __uint_as_float(pairs[i] & 0xffff0000u);
    }
    return channels;
  }

  __device__ void add(Channels other, float weight) {
#pragma unroll
    for (int i = 0; i < kVectorChannels; ++i) at[i] += weight * other.at[i];
  }

  __device__ uint4 as_bf16() const {
    return {two_bf16(at[0], at[1]), two_bf16(at[2], at[3]), two_bf16(at[4], at[5]),
            two_bf16(at[6], at[7])};
  }
};
