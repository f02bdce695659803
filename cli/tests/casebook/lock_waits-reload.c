/* One thread write-protects a large table, while others map a buffer for each request. It prints how long those calls took. */
#include "case.h"

static volatile int stop;
static long in_calls_ns;

static void reload_table(void) {
    char *table = map(128 * MIB, ANONYMOUS);
    TOUCH(table, 128 * MIB);
    for (int round = 0; round < 100; round++) mprotect(table, 128 * MIB, round % 2 ? READ_WRITE : PROT_READ); // here
}

static void *serve(void *unused) {
    for (int is_cured = CURED; !stop; usleep(200)) {
        long start_ns = now_ns();
        if (!is_cured) munmap(mmap(NULL, 16 * PAGE, READ_WRITE, ANONYMOUS, -1, 0), 16 * PAGE);
        __sync_fetch_and_add(&in_calls_ns, now_ns() - start_ns);
    }
    return unused;
}

int main(void) {
    beside(4, serve, reload_table, &stop);
    fprintf(stderr, "waited %ld\n", in_calls_ns);
}
