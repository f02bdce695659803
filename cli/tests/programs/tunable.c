/* Programs whose right answer is known, for scripts/bench-tune and the tests of `tune`.
 *
 *   walk MIB            two threads each map half of MIB, and walk it at random
 *   table MIB [advise]  a hot dense table of MIB beside a sparse region eight times its size;
 *                       `advise` gives the table alone huge pages
 *   churn ROUNDS        fills and frees a block of 40 MiB again and again
 *   hold MIB            fills a mapping of its own, and keeps it for a fifth of a second
 *   turns THREADS       the threads take turns to fill and free 6 MiB of small blocks, and each keeps one
 *   worker ROUNDS       a second thread fills and frees ten blocks of 20 MiB, sparsely, again and again
 *   compute STEPS       only computes, for so many thousand steps
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define MAP(bytes) checked(mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
#define NAMED __attribute__((noinline, noclone))

static void *checked(void *memory) {
    if (memory == MAP_FAILED || memory == NULL)
        abort();
    return memory;
}

static uint64_t mix(uint64_t state) { return (state ^ state >> 29) * 0x9e3779b97f4a7c15u + 1; }

/* Each step depends on the load before it, so a TLB miss cannot hide. */
static uint64_t walk(uint64_t *words, size_t bytes) {
    uint64_t state = 1;
    for (size_t step = 0; step < bytes / 512; step++)
        state = mix(state + words[(state >> 20) % (bytes / 8)]++);
    return state;
}

static void *map_and_walk(void *bytes) { return (void *)walk(MAP((size_t)bytes), (size_t)bytes); }

NAMED static uint64_t *make_table(size_t bytes) { return MAP(bytes); }

NAMED static char *make_sparse(size_t bytes) { return MAP(bytes); }

static uint64_t table(size_t bytes, int advises) {
    char *sparse = make_sparse(8 * bytes);
    uint64_t *dense = make_table(bytes);
    if (advises)
        madvise(dense, bytes, MADV_HUGEPAGE);
    for (size_t offset = 0; offset < 8 * bytes; offset += MIB)
        sparse[offset] = 1;
    memset(dense, 1, bytes);
    return walk(dense, bytes);
}

static uint64_t churn(size_t rounds) {
    uint64_t sum = 0;
    for (size_t round = 0; round < rounds; round++) {
        char *volatile block = checked(malloc(40 * MIB));
        for (size_t offset = 0; offset < 40 * MIB; offset += 4096)
            block[offset] = (char)round;
        sum += (uint64_t)block[4096];
        free(block);
    }
    return sum;
}

static pthread_barrier_t all_done;

static void *take_turn(void *unused) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    void **list = NULL;
    pthread_mutex_lock(&turn);
    for (int index = 0; index < 6 * 1024; index++) {
        void **block = memset(checked(malloc(1024)), 1, 1024);
        *block = list;
        list = block;
    }
    /* The newest block stays, so the arena cannot shrink. */
    for (void **block = *list, **next; block; block = next) {
        next = *block;
        free(block);
    }
    pthread_mutex_unlock(&turn);
    pthread_barrier_wait(&all_done);
    return unused;
}

static void *work(void *rounds) {
    for (size_t round = 0; round < (size_t)rounds; round++) {
        char *volatile blocks[10];
        for (int index = 0; index < 10; index++) {
            blocks[index] = checked(malloc(20 * MIB));
            for (size_t offset = 0; offset < 20 * MIB; offset += 32768)
                blocks[index][offset] = 1;
        }
        for (int index = 0; index < 10; index++)
            free(blocks[index]);
    }
    return NULL;
}

/* Runs `body` on so many threads, and adds up what they return. */
static uint64_t on_threads(size_t count, void *(*body)(void *), size_t argument) {
    pthread_t threads[count];
    uint64_t sum = 0;
    pthread_barrier_init(&all_done, NULL, (unsigned)count);
    for (size_t index = 0; index < count; index++)
        pthread_create(&threads[index], NULL, body, (void *)argument);
    for (size_t index = 0; index < count; index++) {
        void *part;
        pthread_join(threads[index], &part);
        sum += (uint64_t)part;
    }
    return sum;
}

int main(int count, char **words) {
    if (count < 3)
        return 2;
    size_t size = strtoul(words[2], NULL, 10);
    uint64_t result = 0;
    if (!strcmp(words[1], "walk")) {
        result = on_threads(2, map_and_walk, size * MIB / 2);
    } else if (!strcmp(words[1], "turns")) {
        on_threads(size, take_turn, 0);
    } else if (!strcmp(words[1], "worker")) {
        on_threads(1, work, size);
    } else if (!strcmp(words[1], "table")) {
        result = table(size * MIB, count > 3);
    } else if (!strcmp(words[1], "churn")) {
        result = churn(size);
    } else if (!strcmp(words[1], "hold")) {
        memset(MAP(size * MIB), 1, size * MIB);
        usleep(200000);
    } else {
        for (size_t step = 0; step < size * 1000; step++)
            result = mix(result);
    }
    printf("%llx\n", (unsigned long long)result);
    return 0;
}
