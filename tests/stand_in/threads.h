// A grid of CUDA threads on one host thread, in a scrambled order. With barriers, each is a fiber.
#include <setjmp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __align__(bytes)
#define __syncthreads() wait_at_barrier(__LINE__)

struct dim3 { unsigned x, y, z; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;
static const int warpSize = 32;

static void** arguments;
template <class T> T argument(int i) { return *(T*)arguments[i]; }
alignas(16) static char shared[48 << 10];
static int shared_bytes;
[[gnu::noinline]] static void run_thread();

static jmp_buf on_fault;
static char message[256];

[[noreturn, gnu::cold]] static void fault(const char* format, long long a, long long b) {
  int n = snprintf(message, 128, format, a, b);
  snprintf(message + n, 128, ", in block (%u, %u, %u), thread (%u, %u, %u)",
           blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
  _longjmp(on_fault, 1);
}

// Visits 0..n-1 once each, from the last, in steps that put neighbours in either order.
struct Scramble {
  size_t n, step, at;
  explicit Scramble(size_t n) : n(n), step(n * 0.618), at(n - 1) { while (gcd(step, n) != 1) step++; }
  static size_t gcd(size_t a, size_t b) { return b ? gcd(b, a % b) : a; }
  dim3 next(dim3 extent) {
    size_t i = at;
    at = (at + step) % n;
    return {unsigned(i % extent.x), unsigned(i / extent.x % extent.y), unsigned(i / extent.x / extent.y)};
  }
};

static dim3 order[1024];

#if HAS_BARRIERS
// ucontext only starts a fiber: each of its switches is a system call, and longjmp's are not.
enum { FINISHED = 0, STARTING = -1, STACK_BYTES = 64 << 10 };
static struct Fiber { jmp_buf state; int line; } fibers[1024], *fiber;
static jmp_buf scheduler;

[[gnu::noinline]] static void wait_at_barrier(int line) {
  fiber->line = line;
  if (!_setjmp(fiber->state)) _longjmp(scheduler, 1);
}

[[gnu::noinline]] static void resume() {
  if (!_setjmp(scheduler)) _longjmp(fiber->state, 1);
}

[[gnu::noinline]] static void start_fiber(int t, char* stacks) {
  static ucontext_t context;
  fiber = &fibers[t];
  getcontext(&context);
  context.uc_stack.ss_sp = stacks + t * STACK_BYTES;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, [] { for (;;) { wait_at_barrier(FINISHED); run_thread(); } }, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

// As on a GPU, a thread that has returned holds up no barrier.
static void run_block(int threads) {
  for (int t = 0; t < threads; t++) fibers[t].line = STARTING;
  for (int barrier = STARTING, round = 0; barrier != FINISHED; round++) {
    barrier = FINISHED;
    for (int i = 0; i < threads; i++) {
      int t = round % 2 ? threads - 1 - i : i;
      fiber = &fibers[t];
      if (fiber->line == FINISHED) continue;
      threadIdx = order[t];
      resume();
      if (fiber->line == FINISHED) continue;
      if (barrier != FINISHED && barrier != fiber->line) fault("threads wait at different barriers", 0, 0);
      barrier = fiber->line;
    }
  }
}
#else
static void start_fiber(int, char*) {}

static void run_block(int threads) {
  for (int t = 0; t < threads; t++) { threadIdx = order[t]; run_thread(); }
}
#endif

// Returns what went wrong, or null. Only one launch may run at a time.
extern "C" [[gnu::visibility("default")]]
const char* run(const dim3* extents, void** given, int bytes, char* stacks) {
  gridDim = extents[0], blockDim = extents[1], arguments = given, shared_bytes = bytes;
  if (_setjmp(on_fault)) return message;
  Scramble threads(blockDim.x * blockDim.y * blockDim.z), blocks(size_t(gridDim.x) * gridDim.y * gridDim.z);
  for (size_t t = 0; t < threads.n; t++) { order[t] = threads.next(blockDim); start_fiber(t, stacks); }
  for (size_t b = 0; b < blocks.n; b++) {
    blockIdx = blocks.next(gridDim);
    memset(shared, GARBAGE, shared_bytes);
    run_block(threads.n);
  }
  return nullptr;
}
