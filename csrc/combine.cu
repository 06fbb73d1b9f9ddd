// Combine: read each reply straight from its expert's rank, and sum with weights in fp32.
#include "common.cuh"

// One block for each token. `rows` and `shares` are as dispatch and layout left them.
// Without the bounds, the compiler saves registers by keeping only two loads in flight.
extern "C" __global__ void __launch_bounds__(1024, 1)
    combine(uint4* combined, const int* experts, const int* rows, const float* shares,
            Peers<const uint4> replies, int num_ranks) {
  __shared__ const uint4* sources[kTopk];
  __shared__ float weights[kTopk];
  if (const int k = threadIdx.x; k < kTopk) {
    const int choice = blockIdx.x * kTopk + k, row = rows[choice];
    const int peer = experts[choice] / (kExperts / num_ranks);
    sources[k] = row < 0 ? nullptr : replies[peer] + size_t(row) * kRowVectors;
    weights[k] = row < 0 ? 0 : shares[choice];
  }
  __syncthreads();

  for (int index = threadIdx.x; index < kRowVectors; index += blockDim.x) {
    uint4 loaded[kTopk];
#pragma unroll
    for (int k = 0; k < kTopk; ++k)
      loaded[k] = sources[k] ? load_once(sources[k] + index) : uint4{};
    Channels sum;
#pragma unroll
    for (int k = 0; k < kTopk; ++k) sum.add(Channels::of(loaded[k]), weights[k]);
    store_global(combined + size_t(blockIdx.x) * kRowVectors + index, sum.as_bf16());
  }
}
