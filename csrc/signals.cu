// Ranks tell each other how far they are. Each has a flag for every phase and peer.
#include "common.cuh"

// On the device, so that a replayed graph counts on.
struct Progress {
  unsigned step;     // signals sent
  unsigned missing;  // a bit for each peer that a wait gave up on
  int phase;         // of that wait
};

// Publishes all that earlier kernels of this stream wrote. One lane for each peer.
extern "C" __global__ void notify(Peers<unsigned> flags, Progress* progress, int rank,
                                  int num_ranks, int phase, int left_out_peer) {
  if (progress->missing) return;  // what it would publish is not to be trusted
  const int peer = threadIdx.x;
  const unsigned step = progress->step + 1;
  __syncwarp();
  if (peer == 0) progress->step = step;
  if (peer < num_ranks && peer != left_out_peer)
    store_release(&flags[peer][phase * num_ranks + rank], step);
}

// Holds the stream until every peer has reached this rank's step, or the time is up.
extern "C" __global__ void wait(const unsigned* flags, Progress* progress, int num_ranks, int phase,
                                int timeout_ms) {
  if (progress->missing) return;
  const int peer = threadIdx.x;
  const unsigned step = progress->step;
  const unsigned long long deadline = now_ns() + timeout_ms * 1000000ull;
  bool is_missing = peer < num_ranks;
  for (bool is_late = false; is_missing && !is_late;) {
    is_late = now_ns() > deadline;  // first, since the kernel may be pre-empted between the two
    is_missing = int(load_acquire(&flags[phase * num_ranks + peer]) - step) < 0;
  }
  const unsigned missing = __ballot_sync(kAllLanes, is_missing);
  if (missing && peer == 0) *progress = {step, missing, phase};
}

// Makes a rank late, for the soak.
extern "C" __global__ void delay(int duration_us) {
  const unsigned long long end = now_ns() + duration_us * 1000ull;
  while (now_ns() < end) {
  }
}
