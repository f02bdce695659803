/* A heap is write-protected and opened again for each step. */
#include "case.h"

int main(void) {
    char *heap = map(16 * MIB, ANONYMOUS);
    TOUCH(heap, 16 * MIB);
    for (int step = 0; step < 1000; step++, compute(50000))
        if (step % (CURED ? 500 : 1) == 0) mprotect(heap, 16 * MIB, PROT_READ), mprotect(heap, 16 * MIB, READ_WRITE); // here
}
