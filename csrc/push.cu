// A plain write to one peer, to time the link between two ranks.
#include "common.cuh"

// One thread for each vector.
extern "C" __global__ void push(const uint4* from, Peers<uint4> to, int peer, int num_vectors) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < num_vectors) store_global(to[peer] + index, load_once(from + index));
}
