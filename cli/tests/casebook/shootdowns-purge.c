/* One thread gives a page back after each use, while another computes. */
#include "case.h"

static volatile int stop;
static volatile long steps;

static void *count(void *unused) {
    for (pin(1); !stop; compute(100)) steps++;
    return unused;
}

static void recycle(void) {
    char *slot = map(PAGE, ANONYMOUS);
    for (int round = 0, is_cured = CURED; round < 8000; round++) {
        await(&steps, &stop);
        *slot = 1;
        if (!is_cured) madvise(slot, PAGE, MADV_DONTNEED); // here
    }
}

int main(void) {
    pin(0);
    beside(1, count, recycle, &stop);
}
