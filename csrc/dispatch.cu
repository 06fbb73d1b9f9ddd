// Dispatch: read each token once, and write it straight into its targets' memory.
#include "common.cuh"

constexpr int kScaleChannels = 128;
constexpr int kRowScales = kHidden / kScaleChannels;
constexpr int kScaleLanes = kScaleChannels / kVectorChannels;
constexpr int kLoadsInFlight = 2;

// Neighbouring lanes share a scale, so the whole warp must call this.
__device__ inline uint2 quantize(uint4 bf16, float& scale) {
  const Channels in = Channels::of(bf16);
  float largest = 1e-4f;
#pragma unroll
  for (int i = 0; i < kVectorChannels; ++i) largest = fmaxf(largest, fabsf(in.at[i]));
#pragma unroll
  for (int distance = kScaleLanes / 2; distance; distance /= 2)
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  scale = largest * (1.0f / 448);
  const float inverse = 1.0f / scale;
  const auto pair = [&](int i) { return two_e4m3(in.at[i] * inverse, in.at[i + 1] * inverse); };
  return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

template <typename Vector>
__device__ inline void store_to_all(char* const* targets, int index, Vector value) {
#pragma unroll
  for (int k = 0; k < kTopk; ++k)
    if (targets[k]) store_global(reinterpret_cast<Vector*>(targets[k]) + index, value);
}

// One block for each token. Without `inbox_scales` it sends bf16, and with them FP8.
// With `num_tokens_per_rank` a rank's rows are packed by source. Without, each pair of expert and
// source has `fixed_slots` rows, so that nothing has to be agreed first.
extern "C" __global__ void __launch_bounds__(1024)
    dispatch(const uint4* tokens, const int* experts, const float* weights, const int* slots,
             int* rows, const int* num_tokens_per_rank, Peers<char> inbox,
             Peers<float> inbox_scales, Peers<int> inbox_experts, Peers<float> inbox_weights,
             int fixed_slots, int rank, int num_ranks) {
  __shared__ char* targets[kTopk];
  __shared__ float* scale_targets[kTopk];
  __shared__ float scales[kRowScales];
  const int first_choice = blockIdx.x * kTopk, experts_per_rank = kExperts / num_ranks;

  // One thread for each choice finds its row, and notes it for the combine.
  if (const int k = threadIdx.x; k < kTopk) {
    const int expert = experts[first_choice + k], peer = expert / experts_per_rank;
    int row = expert < 0 ? -1 : slots[first_choice + k];
    targets[k] = nullptr;
    if (row >= 0) {
      if (num_tokens_per_rank) {
        for (int source = 0; source < rank; ++source)
          row += num_tokens_per_rank[source * num_ranks + peer];
      } else {
        row += (expert % experts_per_rank * num_ranks + rank) * fixed_slots;
      }
      targets[k] = inbox[peer] + size_t(row) * kHidden * (inbox_scales ? 1 : 2);
      if (inbox_scales) scale_targets[k] = inbox_scales[peer] + size_t(row) * kRowScales;
    }
    rows[first_choice + k] = row;
  }
  __syncthreads();

  // The routing goes along, without the choices that concern other targets.
  for (int i = threadIdx.x; i < kTopk * kTopk; i += blockDim.x) {
    const int k = i / kTopk, other = first_choice + i % kTopk;
    if (!targets[k]) continue;
    const int expert = experts[first_choice + k], peer = expert / experts_per_rank;
    const int width = num_tokens_per_rank ? experts_per_rank : 1;
    const bool is_here = experts[other] >= 0 && experts[other] / width == expert / width;
    const size_t at = size_t(rows[first_choice + k]) * kTopk + i % kTopk;
    inbox_experts[peer][at] = is_here ? experts[other] : -1;
    inbox_weights[peer][at] = is_here ? weights[other] : 0;
  }

  const uint4* token = tokens + size_t(blockIdx.x) * kRowVectors;
  for (int start = 0; start < kRowVectors; start += kLoadsInFlight * blockDim.x) {
    uint4 loaded[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int index = start + i * blockDim.x + threadIdx.x;
      loaded[i] = index < kRowVectors ? load_once(token + index) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int index = start + i * blockDim.x + threadIdx.x;
      if (index / kWarp * kWarp >= kRowVectors) break;
      if (inbox_scales) {
        float scale;
        const uint2 fp8 = quantize(loaded[i], scale);
        if (index >= kRowVectors) break;
        if (index % kScaleLanes == 0) scales[index / kScaleLanes] = scale;
        store_to_all(targets, index, fp8);
      } else if (index < kRowVectors) {
        store_to_all(targets, index, loaded[i]);
      }
    }
  }
  if (!inbox_scales) return;

  // Scales go last and together, since a link is slow with writes of four bytes.
  __syncthreads();
  for (int i = threadIdx.x; i < kTopk * kRowScales; i += blockDim.x)
    if (const int k = i / kRowScales; targets[k])
      scale_targets[k][i % kRowScales] = scales[i % kRowScales];
}
