// Asks for what Valgrind does not give by default. The argument names the demand, and status 0 says that it was met.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, THREADS = 700 };

// Rewrites `mov eax, N; ret` through one pointer, and calls it through the other.
static int runs_stale_code(unsigned char *written, void *run) {
    for (int value = 10; value < 14; value++) {
        written[0] = 0xb8, written[5] = 0xc3;
        memcpy(written + 1, &value, 4);
        if (((int (*)(void))run)() != value)
            return 1;
    }
    return 0;
}

static int jit(int sharing, int is_protected_later) {
    int file = memfd_create("jit", 0), code = PROT_READ | PROT_EXEC;
    if (ftruncate(file, PAGE))
        return 2;
    void *run = mmap(0, PAGE, is_protected_later ? PROT_NONE : code, sharing, file, 0);
    if (is_protected_later)
        mprotect(run, PAGE, code);
    return runs_stale_code(mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), run);
}

__attribute__((noinline, aligned(16))) static int patched(void) { return 7; }

static int patch(void) {
    int (*volatile function)(void) = patched;
    function();
    mprotect((void *)((uintptr_t)function & -PAGE), PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
    return runs_stale_code((unsigned char *)function, function);
}

static pthread_barrier_t all_started;

static void *wait_for_all(void *unused) {
    pthread_barrier_wait(&all_started);
    return unused;
}

static int threads(void) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    pthread_barrier_init(&all_started, 0, THREADS + 1);
    for (int count = 0; count < THREADS; count++)
        if (pthread_create(&thread, &small, wait_for_all, 0))
            return 1;
    return wait_for_all(0) != 0;
}

static int small_blocks(void) {
    for (int count = 0; count < 400; count++) {
        void *volatile block = malloc(50000);
        if (!block)
            return 1;
    }
    return 0;
}

int main(int count, char **words) {
    const char *demand = words[count - 1];
    if (!strcmp(demand, "shared"))
        return jit(MAP_SHARED, 0);
    if (!strcmp(demand, "private"))
        return jit(MAP_PRIVATE, 0);
    if (!strcmp(demand, "protected"))
        return jit(MAP_SHARED, 1);
    if (!strcmp(demand, "patch"))
        return patch();
    if (!strcmp(demand, "threads"))
        return threads();
    if (!strcmp(demand, "reserve"))
        return mmap(0, 200ULL << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED;
    if (!strcmp(demand, "brk"))
        return sbrk(20 << 20) == (void *)-1;
    return small_blocks();
}
