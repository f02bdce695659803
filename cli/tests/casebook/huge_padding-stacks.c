/* Green threads, each with a large stack of which it uses the top. */
#include "case.h"

int main(void) {
    long began_ns = now_ns();
    char *stacks = map(64 * MIB, ANONYMOUS);
    if (!CURED) madvise(stacks, 64 * MIB, MADV_HUGEPAGE);
    for (long top = 4 * MIB; top < 64 * MIB; top += 4 * MIB) TOUCH(stacks + top - 2 * PAGE, 2 * PAGE);
    linger(began_ns);
}
