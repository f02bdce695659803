/* A large table is filled once. */
#include "case.h"

int main(void) {
    char *table = map(256 * MIB, ANONYMOUS);
    if (CURED) madvise(table, 256 * MIB, MADV_HUGEPAGE);
    TOUCH(table, 256 * MIB); // here
}
