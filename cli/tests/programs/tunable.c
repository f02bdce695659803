/* Programs whose right answer is known, for scripts/bench-tune and the tests of `tune`.
 *
 *   walk MIB            two threads each map half of MIB, and walk it at random
 *   table MIB [advise]  a hot dense table of MIB beside a sparse region eight times its size;
 *                       `advise` gives the table alone huge pages
 *   churn ROUNDS        fills and frees a block of 40 MiB again and again
 *   compute STEPS       only computes, for so many thousand steps
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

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

int main(int count, char **words) {
    if (count < 3)
        return 2;
    size_t size = strtoul(words[2], NULL, 10);
    uint64_t result = 0;
    if (!strcmp(words[1], "walk")) {
        pthread_t threads[2];
        for (int index = 0; index < 2; index++)
            pthread_create(&threads[index], NULL, map_and_walk, (void *)(size * MIB / 2));
        for (int index = 0; index < 2; index++) {
            void *part;
            pthread_join(threads[index], &part);
            result += (uint64_t)part;
        }
    } else if (!strcmp(words[1], "table")) {
        result = table(size * MIB, count > 3);
    } else if (!strcmp(words[1], "churn")) {
        result = churn(size);
    } else {
        for (size_t step = 0; step < size * 1000; step++)
            result = mix(result);
    }
    printf("%llx\n", (unsigned long long)result);
    return 0;
}
