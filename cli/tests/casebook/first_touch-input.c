/* Input is read into new memory, so the faults are inside a system call. */
#include "case.h"

int main(void) {
    char *input = map(192 * MIB, ANONYMOUS);
    int source = open("/dev/zero", O_RDONLY);
    if (CURED) madvise(input, 192 * MIB, MADV_HUGEPAGE);
    for (long at = 0; at < 192 * MIB; at += MIB)
        if (read(source, input + at, MIB) != MIB) return 1; // here
}
