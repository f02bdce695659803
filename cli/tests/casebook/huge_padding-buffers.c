/* Each connection has a buffer for the largest message, and gets small ones. */
#include "case.h"

int main(void) {
    long began_ns = now_ns();
    for (int connection = 0; connection < 14; connection++) {
        char *buffer = aligned_alloc(2 * MIB, 2 * MIB);
        madvise(buffer, 2 * MIB, CURED ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
        TOUCH(buffer, 16 * PAGE);
    }
    linger(began_ns);
}
