// Routing layout. A token goes once to each of its targets, which are ranks or, in the
// low-latency mode, single experts.
#include "common.cuh"

// How many threads before this one have `flag`. Adds the whole block's count to `total`.
__device__ inline int count_before(bool flag, int& total) {
  __shared__ int of_warp[kWarp];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const unsigned lanes = __ballot_sync(kAllLanes, flag);
  if (lane == 0) of_warp[warp] = __popc(lanes);
  __syncthreads();
  int before = total + __popc(lanes & ((1u << lane) - 1));
  for (int other = 0; other < blockDim.x / kWarp; ++other) {
    before += other < warp ? of_warp[other] : 0;
    total += of_warp[other];
  }
  __syncthreads();
  return before;
}

// One block for each target. A token's first choice there gets the next slot, in token order, and
// the sum of its weights there. Its other choices there get slot -1.
extern "C" __global__ void __launch_bounds__(1024)
    layout(const int* experts, const float* weights, int* slots, float* shares,
           Peers<int> num_tokens_per_rank, Peers<int> num_tokens_per_expert, int num_tokens,
           int rank, int num_ranks) {
  __shared__ int histogram[kExperts];
  const int target = blockIdx.x, width = kExperts / gridDim.x, first_expert = target * width;
  for (int local = threadIdx.x; local < width; local += blockDim.x) histogram[local] = 0;
  __syncthreads();

  int total = 0;
  for (int start = 0; start < num_tokens; start += blockDim.x) {
    const int token = start + threadIdx.x;
    int locals[kTopk], first_choice = -1;
    float share = 0;
#pragma unroll
    for (int k = 0; k < kTopk; ++k)
      locals[k] = token < num_tokens ? experts[token * kTopk + k] - first_expert : -1;
#pragma unroll
    for (int k = 0; k < kTopk; ++k) {
      if (locals[k] < 0 || locals[k] >= width) continue;
      const int choice = token * kTopk + k;
      atomicAdd(&histogram[locals[k]], 1);
      share += weights[choice];
      slots[choice] = -1;
      if (first_choice < 0) first_choice = choice;
    }
    const int slot = count_before(first_choice >= 0, total);
    if (first_choice >= 0) slots[first_choice] = slot, shares[first_choice] = share;
  }

  // Tell the owner what each expert gets and, where rows are packed, everyone the total.
  const int experts_per_rank = kExperts / num_ranks;
  int* counts = num_tokens_per_expert[first_expert / experts_per_rank] + rank * experts_per_rank;
  for (int local = threadIdx.x; local < width; local += blockDim.x)
    counts[first_expert % experts_per_rank + local] = histogram[local];
  if (num_tokens_per_rank && threadIdx.x < num_ranks)
    num_tokens_per_rank[threadIdx.x][rank * num_ranks + target] = total;
}
