// A program whose costs are known: a hash-heavy stretch on a thread, a decoder in a child, faults on a file.
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile uint64_t sink;

static int within_cpu_ms(long ms) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * 1000 + used.tv_nsec / 1000000 < ms;
}

static inline __attribute__((always_inline)) uint64_t fnv1a(uint64_t key) {
    uint64_t hash = 0xcbf29ce484222325;
    for (int round = 0; round < 100000; round++) hash = (hash ^ (key + round)) * 0x100000001b3;
    return hash;
}

static __attribute__((noinline)) void look_up(void) {
    while (within_cpu_ms(120)) sink = fnv1a(sink);
}

static void *worker(void *unused) {
    look_up();
    sink++;
    return unused;
}

static __attribute__((noinline)) void decode_all(void) {
    while (within_cpu_ms(60))
        for (int step = 0; step < 100000; step++) sink += step;
}

int main(int count, char **words) {
    if (fork() == 0) {
        decode_all();
        _exit(0);
    }
    wait(NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);

    char *file = mmap(NULL, 100 * 4096, PROT_WRITE, MAP_PRIVATE, open("ram.img", O_RDONLY), 0);
    for (int page = 0; page < 100; page++) file[page * 4096] = 1;
    return count > 1 ? atoi(words[1]) : 0;
}
