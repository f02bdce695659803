/* A program with known costs. Its arguments are steps, each a name and a number, which it takes in order:
 *
 *   touch N    one mmap, N anonymous faults, one munmap
 *   leave N    the same without the munmap, so that the exit frees the pages
 *   unmap 0    one munmap, of the pages that this thread left last
 *   file N     N faults on a private mapping of planted.data, a file in the current folder
 *   map N      N calls of mmap and N of munmap
 *   hash N     N look-ups in a hash table
 *   spin N     N rounds of arithmetic, in a function that no built-in rule knows
 *   fnv N      N milliseconds of CPU time in an inlined hash function
 *   decode N   the same in a function that no built-in rule knows
 *   work N     N rounds of arithmetic before each of 16,384 stores to one page
 *   spread N   the same, with a new page for each store
 *   churn N    `touch 4096`, N times
 *   calls N    the cheapest system call, N times
 *   wake N     this process and a child wake each other, N times each
 *   sleep N    N milliseconds asleep
 *   threads N  the next step on N new threads at once
 *   fork N     the next step in N children, one after another
 *   wait 0     until a byte or the end arrives on standard input
 *   exit N     with status N
 *
 * After each step it prints the name, and the wall, CPU and system nanoseconds that it took.
 * planted.rs has some of these steps in Rust.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { KEYS = 512, KEY_BYTES = 48, MOST_THREADS = 64 };

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(99);
    }
}

static long long now_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static long long system_ns(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_stime.tv_sec * 1000000000LL + usage.ru_stime.tv_usec * 1000;
}

/* Writes to each page, so that the kernel cannot map several in one fault. */
static char *touch(long pages, int file, int unmap) {
    long page = getpagesize();
    char *start = mmap(NULL, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    require(start != MAP_FAILED, "mmap");
    madvise(start, pages * page, MADV_NOHUGEPAGE);
    for (long index = 0; index < pages; index++)
        ((volatile char *)start)[index * page] = 1;
    if (unmap)
        munmap(start, pages * page);
    return start;
}

static void touch_file(long pages) {
    int file = open("planted.data", O_RDWR | O_CREAT, 0600);
    require(file >= 0 && ftruncate(file, pages * getpagesize()) == 0, "planted.data");
    touch(pages, file, 1);
    close(file);
}

static void look_up(long times) {
    char keys[KEYS][KEY_BYTES];
    struct hsearch_data table = {0};
    ENTRY *found;
    require(hcreate_r(2 * KEYS, &table), "hcreate_r");
    for (int key = 0; key < KEYS; key++) {
        snprintf(keys[key], KEY_BYTES, "%-*d", KEY_BYTES - 1, key * 7919);
        hsearch_r((ENTRY){.key = keys[key]}, ENTER, &found, &table);
    }
    for (long round = 0; round < times; round++)
        require(hsearch_r((ENTRY){.key = keys[round % KEYS]}, FIND, &found, &table), "hsearch_r");
    hdestroy_r(&table);
}

__attribute__((noinline)) static void planted_spin(long rounds) {
    volatile uint64_t state = 1;
    for (long round = 0; round < rounds; round++)
        state = state * 6364136223846793005u + 1;
}

static volatile uint64_t sink;

/* Each round waits for the one before, so its time depends little on what else the core is doing. */
static inline __attribute__((always_inline)) uint64_t fnv1a(uint64_t key, long rounds) {
    uint64_t hash = 0xcbf29ce484222325;
    for (long round = 0; round < rounds; round++)
        hash = (hash ^ (key + round)) * 0x100000001b3;
    return hash;
}

__attribute__((noinline)) static void digest_all(long long until_ns) {
    while (now_ns(CLOCK_THREAD_CPUTIME_ID) < until_ns)
        sink = fnv1a(sink, 100000);
}

__attribute__((noinline)) static void decode_all(long long until_ns) {
    while (now_ns(CLOCK_THREAD_CPUTIME_ID) < until_ns)
        for (int round = 0; round < 100000; round++)
            sink += round;
}

static void work(long rounds, long stride) {
    enum { STORES = 16384 };
    char *start = mmap(NULL, STORES * getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED, "mmap");
    madvise(start, STORES * getpagesize(), MADV_NOHUGEPAGE);
    for (long store = 0; store < STORES; store++)
        ((volatile char *)start)[store * stride] = sink = fnv1a(sink, rounds);
}

static void take_turns(long turns) {
    int there[2], back[2];
    char byte = 0;
    require(pipe(there) == 0 && pipe(back) == 0, "pipe");
    if (fork() == 0) {
        while (turns-- > 0)
            require(read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1, "answer");
        _exit(0);
    }
    while (turns-- > 0)
        require(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1, "ask");
    require(wait(NULL) > 0 && !(close(there[0]) | close(there[1]) | close(back[0]) | close(back[1])), "wait");
}

static char **step(char **words);

static void *step_on_thread(void *words) {
    return step(words);
}

/* Takes one step, and returns the words after it. */
static char **step(char **words) {
    require(words[0] && words[1], "a step is a name and a number");
    const char *name = words[0];
    long number = atol(words[1]);
    static __thread char *left;
    static __thread long left_pages;
    char **rest = words + 2, line[96];
    long long wall_ns = now_ns(CLOCK_MONOTONIC), cpu_ns = now_ns(CLOCK_THREAD_CPUTIME_ID), kernel_ns = system_ns();
    if (!strcmp(name, "touch") || !strcmp(name, "leave")) {
        left = touch(left_pages = number, -1, !strcmp(name, "touch"));
    } else if (!strcmp(name, "unmap")) {
        munmap(left, left_pages * getpagesize());
    } else if (!strcmp(name, "file")) {
        touch_file(number);
    } else if (!strcmp(name, "map")) {
        for (long call = 0; call < number; call++)
            munmap(mmap(NULL, 1 << 16, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1 << 16);
    } else if (!strcmp(name, "hash")) {
        look_up(number);
    } else if (!strcmp(name, "spin")) {
        planted_spin(number);
    } else if (!strcmp(name, "fnv")) {
        digest_all(cpu_ns + number * 1000000);
    } else if (!strcmp(name, "decode")) {
        decode_all(cpu_ns + number * 1000000);
    } else if (!strcmp(name, "work") || !strcmp(name, "spread")) {
        work(number, strcmp(name, "work") ? getpagesize() : 0);
    } else if (!strcmp(name, "churn")) {
        for (long round = 0; round < number; round++)
            touch(4096, -1, 1);
    } else if (!strcmp(name, "calls")) {
        for (long call = 0; call < number; call++)
            getppid();
    } else if (!strcmp(name, "wake")) {
        take_turns(number);
    } else if (!strcmp(name, "sleep")) {
        nanosleep(&(struct timespec){number / 1000, number % 1000 * 1000000}, NULL);
    } else if (!strcmp(name, "threads") && number <= MOST_THREADS) {
        pthread_t threads[MOST_THREADS];
        for (long index = 0; index < number; index++)
            require(pthread_create(&threads[index], NULL, step_on_thread, rest) == 0, "pthread_create");
        for (long index = 0; index < number; index++)
            pthread_join(threads[index], NULL);
        rest += 2;
    } else if (!strcmp(name, "fork")) {
        for (long index = 0; index < number; index++) {
            if (fork() == 0) {
                step(rest);
                _exit(0);
            }
            require(wait(NULL) > 0, "wait");
        }
        rest += 2;
    } else if (!strcmp(name, "wait")) {
        require(read(0, line, 1) >= 0, "read");
    } else {
        require(!strcmp(name, "exit"), name);
        exit(number);
    }
    cpu_ns = now_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    wall_ns = now_ns(CLOCK_MONOTONIC) - wall_ns;
    int length = snprintf(line, sizeof line, "%s %lld %lld %lld\n", name, wall_ns, cpu_ns, system_ns() - kernel_ns);
    require(write(1, line, length) == length, "write");
    return rest;
}

int main(int count, char **words) {
    for (words += count > 0; *words;)
        words = step(words);
    return 0;
}
