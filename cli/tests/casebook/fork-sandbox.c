/* Each test runs in a copy of a process that holds a large cache, which no test needs. */
#include "case.h"

static void run_apart(int test) {
    if (!fork()) compute(test), _exit(0); // here
    wait(NULL);
}

int main(void) {
    char *cache = map(64 * MIB, ANONYMOUS);
    TOUCH(cache, 64 * MIB);
    if (CURED) madvise(cache, 64 * MIB, MADV_DONTFORK);
    for (int test = 0; test < 80; test++) run_apart(test);
}
