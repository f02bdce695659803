/* Holds memory in known ways, for `footprint`. It takes steps from its arguments, prints what glibc and the kernel say
 * as one line of JSON, and waits. Each byte on its input then makes it call malloc_trim and print again. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define MIB (1L << 20)
#define PLAIN (MAP_PRIVATE | MAP_ANONYMOUS)

static long amount;
static int done[2];
static char *volatile kept;

static char *filled(long bytes) { return kept = memset(malloc(bytes), 1, bytes); }

static char *mapped(long bytes, int flags) { return mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0); }

/* Fills `amount` MiB with blocks of `least` to `most` bytes, and frees all but one in `one_in`, and the last. */
static void fragment(long least, long most, long one_in) {
    long count = amount * MIB / ((least + most) / 2 + 16);
    char **blocks = (char **)mapped(count * sizeof *blocks, PLAIN);
    unsigned seed = 1;
    for (long index = 0; index < count; index++)
        blocks[index] = filled(least + rand_r(&seed) % (most - least + 1));
    for (long index = 0; index < count - 1; index++)
        if (index % one_in)
            free(blocks[index]);
    munmap(blocks, count * sizeof *blocks);
}

static void *fragment_and_stay(void *unused) {
    fragment(200, 1700, 200);
    if (write(done[1], "", 1) == 1)
        pause();
    return unused;
}

/* Replaces blocks without pause. The freed bytes of its arena stay small. */
static void *churn(void *unused) {
    static char *blocks[4096];
    for (unsigned seed = 2;;) {
        char **block = &blocks[rand_r(&seed) % 4096];
        free(*block);
        *block = filled(16 + rand_r(&seed) % 600);
    }
    return unused;
}

static void *leak(void *unused) {
    for (;; usleep(2000))
        filled(amount << 10);
    return unused;
}

static void *use_stack(void *unused) {
    kept = memset(alloca(amount * MIB), 1, amount * MIB);
    if (write(done[1], "", 1) == 1)
        pause();
    return unused;
}

static void start(void *(*work)(void *), int waits) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL) || (waits && read(done[0], &(char){0}, 1) != 1))
        exit(3);
}

/* Two children share a block of `amount` MiB, of which each writes a quarter, and a segment of the same size. */
static void workers(void) {
    char *block = filled(amount * MIB), *segment = mapped(amount * MIB, MAP_SHARED | MAP_ANONYMOUS);
    for (int worker = 0; worker < 2; worker++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            memset(block, 2, amount * MIB / 4);
            memset(segment, 2, amount * MIB);
            if (write(done[1], "", 1) == 1)
                pause();
        }
        if (read(done[0], &(char){0}, 1) != 1)
            exit(3);
    }
}

/* Writes over a block's header, as an overrun of the one before would. */
static void overrun(void) {
    filled(1000);
    memset(kept - 8, 0x41, 8);
}

static long kernel_says(const char *key) {
    static char text[4096];
    int file = open("/proc/self/smaps_rollup", O_RDONLY);
    long length = read(file, text, sizeof text - 1);
    close(file);
    return length > 0 ? atol(strstr(text, key) + strlen(key)) << 10 : -1;
}

static void say(void) {
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
#else
    struct mallinfo heap = mallinfo();
#endif
    char line[200];
    int length = sprintf(line, "{\"freed\": %ld, \"in_use\": %ld, \"anonymous\": %ld, \"huge\": %ld}\n", (long)heap.fordblks,
                         (long)heap.uordblks + heap.hblkhd, kernel_says("Anonymous:"), kernel_says("AnonHugePages:"));
    if (write(1, line, length) != length)
        exit(3);
}

int main(int count, char **words) {
    if (pipe(done))
        return 3;
    for (int index = 1; index + 1 < count; index += 2) {
        const char *step = words[index];
        amount = atol(words[index + 1]);
        if (!strcmp(step, "fragment"))
            fragment(200, 1700, 200);
        else if (!strcmp(step, "pinned"))
            fragment(200, 1700, 2);
        else if (!strcmp(step, "mixed"))
            fragment(24, 374, 2);
        else if (!strcmp(step, "fast"))
            fragment(8, 120, 500);
        else if (!strcmp(step, "thread"))
            start(fragment_and_stay, 1);
        else if (!strcmp(step, "large"))
            memset(mapped(MIB, PLAIN), 1, MIB), filled(amount * MIB);
        else if (!strcmp(step, "stack"))
            start(use_stack, 1);
        else if (!strcmp(step, "churn"))
            start(churn, 0);
        else if (!strcmp(step, "leak"))
            start(leak, 0);
        else if (!strcmp(step, "workers"))
            workers();
        else if (!strcmp(step, "lazy"))
            madvise(memset(mapped(amount * MIB, PLAIN), 1, amount * MIB), amount * MIB, MADV_FREE);
        else if (!strcmp(step, "reserve"))
            mapped(amount * MIB, PLAIN | MAP_NORESERVE)[0] = 1;
        else if (!strcmp(step, "zeros"))
            memset(kept = mapped(amount * MIB, PLAIN | MAP_STACK), 0, amount * MIB);
        else if (!strcmp(step, "damage"))
            overrun();
        else if (!strcmp(step, "sleep"))
            usleep(amount * 1000);
        else if (!strcmp(step, "padding")) {
            /* A quarter of each huge page is used. */
            char *memory = mapped((amount + 2) * MIB, PLAIN);
            memory += -(long)memory & (2 * MIB - 1);
            madvise(memory, amount * MIB, MADV_HUGEPAGE);
            for (long at = 0; at < amount * MIB; at += 2 * MIB)
                memset(memory + at, 1, MIB / 2);
        } else
            return 2;
    }
    say();
    while (read(0, &(char){0}, 1) == 1)
        malloc_trim(0), say();
    _exit(0);
}
