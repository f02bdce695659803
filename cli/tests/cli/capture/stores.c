/* Stores in many ways to the file `dump`, which is mapped at a fixed address, and then ends as its argument says.
 * The file thus holds what the program stored, however it ends. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#define DUMP ((char *)0x200000000)
#define DUMP_BYTES (1 << 20)
#define AT(type, offset) ((volatile type *)(DUMP + (offset)))
#define GUARDED_PAGE (DUMP + 0x8000)

static void plain(uint64_t seed) {
    for (int index = 0; index < 20000; index++) {
        seed = seed * 6364136223846793005 + 1;
        size_t offset = 0x10000 + (seed >> 40) % 0x80000;
        *AT(uint8_t, offset) = seed >> 8;
        *AT(uint16_t, offset + 3) = seed >> 16;
        *AT(uint32_t, offset + 9) = seed >> 24;
        *AT(uint64_t, offset + 17) = seed;
        *AT(float, offset + 32) = seed / 3.0f;
        *AT(double, offset + 40) = seed / 7.0;
    }
    memset(DUMP + 0x90001, 0x5a, 40000 + seed % 2);
    memmove(DUMP + 0xa0003, DUMP + 0x10000, 70000 + seed % 2);
    *AT(long double, 0x100) = seed / 9.0L;
}

#ifdef __x86_64__
__attribute__((target("avx2,cx16,xsave"))) static void special(int seed) {
    __m256i lanes = _mm256_set_epi32(seed, 2, 3, 4, 5, 6, 7, 8);
    _mm256_storeu_si256((__m256i *)(DUMP + 0x201), lanes);
    for (int turn = 0; turn < 8; turn++) {
        __m256i mask = _mm256_cmpgt_epi32(lanes, _mm256_set1_epi32(turn));
        __m256i loaded = _mm256_maskload_epi32((int *)(DUMP + 0x10000), mask);
        _mm256_maskstore_epi32((int *)(DUMP + 0x300 + 32 * turn), mask, _mm256_add_epi32(loaded, lanes));
    }
    __sync_bool_compare_and_swap(AT(__int128, 0x500), 0, (__int128)seed << 70 | 9);
    _fxsave(DUMP + 0x1000);
    _xsave(DUMP + 0x2000, 7);
    __asm__ volatile("fnstenv %0" : "=m"(*(char(*)[28])(DUMP + 0x600)));
    char *to = DUMP + 0x700;
    size_t count = 99;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(seed) : "memory");
}
#endif

static void *count_up(void *name) {
    for (int turn = 0; turn < 50000; turn++) {
        __atomic_fetch_add(AT(uint64_t, 0), 1, __ATOMIC_SEQ_CST);
        *AT(uint8_t, 0xc0000 + __atomic_fetch_add(AT(uint32_t, 8), 1, __ATOMIC_SEQ_CST) % 0x10000) = *(char *)name;
    }
    return NULL;
}

static void threads(void) {
    pthread_t other;
    pthread_create(&other, NULL, count_up, "a");
    count_up("b");
    pthread_join(other, NULL);
    __sync_bool_compare_and_swap(AT(uint32_t, 16), 0, 77);
    __sync_bool_compare_and_swap(AT(uint32_t, 16), 0, 88);
}

static void open_guarded_page(int signal) { mprotect(GUARDED_PAGE, 4096, PROT_READ | PROT_WRITE | 0 * signal); }

/* The stores before the one that faults are in its block, and do not run again. */
static void handled_fault(void) {
    mprotect(GUARDED_PAGE, 4096, PROT_NONE);
    signal(SIGSEGV, open_guarded_page);
    *AT(uint64_t, 24) = 1;
    *AT(uint64_t, 0x8000) = 2;
    *AT(uint64_t, 32) = 3;
    signal(SIGSEGV, SIG_DFL);
}

/* The child does the same stores with other values, to memory of its own at the same address. */
static void child(void) {
    if (fork() == 0) {
        mmap(DUMP, DUMP_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        for (int seed = 0; seed < 20; seed++)
            plain(seed);
        _exit(0);
    }
    wait(NULL);
}

int main(int count, char **words) {
    int file = open("dump", O_RDWR | O_CREAT | O_TRUNC, 0600);
    if (ftruncate(file, DUMP_BYTES) || mmap(DUMP, DUMP_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) != DUMP)
        return 99;
    plain(count);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        special(count);
#endif
    threads();
    handled_fault();
    child();
    printf("first free descriptor %d\n", file);
    fflush(stdout);

    const char *ending = words[1];
    *AT(uint64_t, 40) = 4;
    if (!strcmp(ending, "crash")) {
        *AT(uint64_t, 48) = 5;
        *(volatile int *)words[2] = 6;
    } else if (!strcmp(ending, "exec")) {
        execl("/nowhere", "nowhere", NULL);
        *AT(uint64_t, 48) = 7;
        execl("/bin/sh", "sh", "-c", "exit 8", NULL);
    } else if (!strcmp(ending, "wait")) {
        /* It outlasts an interrupt, and ends with its input. */
        signal(SIGINT, SIG_IGN);
        char byte;
        if (write(1, "waiting\n", 8) == 8 && read(0, &byte, 1) == 0)
            return 9;
    }
    return 7;
}
