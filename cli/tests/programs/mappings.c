/* Makes a seeded sequence of mapping calls in a fixed zone, and prints each result, what the zone then holds, and how
 * many mappings the process has. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ZONE ((char *)((uintptr_t)1 << 37))
#define PLAIN (MAP_PRIVATE | MAP_ANONYMOUS)

enum { PAGES = 2048, CALLS = 250 };

static long page;
static int channel[2];

static long below(long limit) { return random() % limit; }

/* Mostly a few pages, and sometimes a few huge ones. */
static long length(void) { return page * (1 + below(below(3) ? 24 : 1200)); }

static char *place(void) { return ZONE + page * below(PAGES); }

static int rights(void) { return below(6) ? PROT_READ | PROT_WRITE : below(2) ? PROT_READ : PROT_NONE; }

/* Copies a word through the kernel, which gives an error where the program itself would crash. */
static int copy(void *to, const void *from) {
    long rest;
    if (write(channel[1], from, sizeof rest) < 0)
        return -1;
    return read(channel[0], to, sizeof rest) > 0 ? 0 : (read(channel[0], &rest, sizeof rest), -1);
}

static void say(const char *call, long result) { printf("%s %d\n", call, result == -1 ? errno : 0); }

static void call(void) {
    char *at = place(), *to = place();
    long bytes = length(), other = length(), word = random();
    int kind = below(12), protection = rights();
    if (kind < 4) {
        int flags = (below(4) ? MAP_FIXED : MAP_FIXED_NOREPLACE) | (below(5) ? 0 : MAP_POPULATE);
        say("mmap", (long)mmap(at, bytes, protection, PLAIN | flags, -1, 0));
    } else if (kind == 4) {
        say("munmap", munmap(at, bytes));
    } else if (kind == 5) {
        say("mprotect", mprotect(at, bytes, protection));
    } else if (kind == 6) {
        say("madvise", madvise(at, bytes, MADV_DONTNEED));
    } else if (kind == 7) {
        say("mremap", (long)mremap(at, bytes, bytes + other, 0));
    } else if (kind < 10) {
        say("mremap", (long)mremap(at, bytes, bytes + page, MREMAP_MAYMOVE | MREMAP_FIXED, to));
    } else {
        say("store", copy(at, &word));
    }
}

int main(int count, char **words) {
    page = sysconf(_SC_PAGESIZE);
    if (count != 2 || pipe(channel))
        return 2;
    srandom(atoi(words[1]));
    for (int made = 0; made < CALLS; made++)
        call();
    /* Where the kernel picks the place, neighbours of any size must join. */
    for (int made = 0; made < 100; made++)
        *(char *)mmap(NULL, page << below(6), PROT_READ | PROT_WRITE, PLAIN, -1, 0) = 1;
    uint64_t digest = 0;
    for (long index = 0, word; index < 2 * PAGES; index++)
        digest = digest * 1000003 + (copy(&word, ZONE + page * index) ? 1 : (uint64_t)word + 2);
    int mappings = 0, advised = 0;
    FILE *smaps = fopen("/proc/self/smaps", "r");
    for (char line[512]; fgets(line, sizeof line, smaps);)
        if (!strncmp(line, "VmFlags:", 8))
            mappings++, advised += strstr(line, " hg") != NULL;
    printf("contents %lx\nmappings %d %d\n", digest, mappings, advised);
    return 0;
}
