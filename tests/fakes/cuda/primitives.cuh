// Enough of CUDA to run csrc/ on the CPU: blocks one after another, and their threads as fibers.
// It shows wrong logic. It cannot show a race inside a kernel, or weak memory ordering.
#pragma once

#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static thread_local

struct uint2 {
  unsigned x, y;
};
struct uint4 {
  unsigned x, y, z, w;
};
struct Index {
  unsigned x;
};
static thread_local Index threadIdx, blockIdx, blockDim, gridDim;

struct Barrier {
  unsigned arrived, generation;
};
struct Block {
  ucontext_t scheduler, fibers[1024];
  char stacks[1024][16384];
  bool is_done[1024];
  unsigned posted[1024];
  Barrier of_block, of_warp[32];
  std::function<void()> kernel;
};
static thread_local std::unique_ptr<Block> block;

static void meet(Barrier& barrier, unsigned count) {
  const unsigned generation = barrier.generation;
  if (++barrier.arrived == count) barrier = {0, generation + 1};
  while (barrier.generation == generation)
    swapcontext(&block->fibers[threadIdx.x], &block->scheduler);
}

static void __syncthreads() { meet(block->of_block, blockDim.x); }
static void __syncwarp() { meet(block->of_warp[threadIdx.x / 32], 32); }

template <typename Read>
static unsigned exchange(unsigned value, Read read) {
  block->posted[threadIdx.x] = value;
  __syncwarp();
  const unsigned result = read(block->posted + threadIdx.x / 32 * 32);
  __syncwarp();
  return result;
}

static unsigned __ballot_sync(unsigned, bool flag) {
  return exchange(flag, [](unsigned* lanes) {
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= lanes[lane] << lane;
    return bits;
  });
}

static float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
static float __shfl_xor_sync(unsigned, float value, int distance) {
  const auto read = [=](unsigned* lanes) { return lanes[threadIdx.x % 32 ^ distance]; };
  return __uint_as_float(exchange(std::bit_cast<unsigned>(value), read));
}

static int __popc(unsigned bits) { return std::popcount(bits); }
static void atomicAdd(int* to, int value) { *to += value; }
static void store_release(unsigned* to, unsigned value) {
  __atomic_store_n(to, value, __ATOMIC_RELEASE);
}
static unsigned load_acquire(const unsigned* from) {
  return __atomic_load_n(from, __ATOMIC_ACQUIRE);
}
static uint4 load_once(const uint4* from) { return *from; }
template <typename Vector>
static void store_global(Vector* to, Vector value) {
  *to = value;
}

static unsigned long long now_ns() {
  if (threadIdx.x < 8) usleep(20);  // there are more ranks than cores
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

static unsigned bf16(float value) {
  const unsigned bits = std::bit_cast<unsigned>(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static unsigned e4m3(float value) {
  const float size = std::fmin(std::fabs(value), 448);
  const int exponent = std::max(std::ilogb(size), -6);
  return std::signbit(value) << 7 |
         ((exponent + 6) * 8 + int(std::rint(std::ldexp(size, 3 - exponent))));
}

static unsigned two_bf16(float low, float high) { return bf16(low) | bf16(high) << 16; }
static unsigned two_e4m3(float low, float high) { return e4m3(low) | e4m3(high) << 8; }

template <typename... Args>
static void launch(void (*kernel)(Args...), unsigned blocks, unsigned threads,
                   const int64_t* args) {
  if (!block) block.reset(new Block);
  block->kernel = [=] {
    [=]<size_t... I>(std::index_sequence<I...>) {
      kernel((Args)args[I]...);
    }(std::index_sequence_for<Args...>());
    block->is_done[threadIdx.x] = true;
  };
  gridDim.x = blocks, blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    block->of_block = {};
    for (unsigned thread = 0; thread < threads; ++thread) {
      ucontext_t& fiber = block->fibers[thread];
      getcontext(&fiber);
      fiber.uc_stack = {block->stacks[thread], 0, sizeof block->stacks[thread]};
      fiber.uc_link = &block->scheduler;
      makecontext(&fiber, [] { block->kernel(); }, 0);
      block->is_done[thread] = false, block->of_warp[thread / 32] = {};
    }
    while (std::count(block->is_done, block->is_done + threads, false))
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x)
        if (!block->is_done[threadIdx.x])
          swapcontext(&block->scheduler, &block->fibers[threadIdx.x]);
  }
}
