/* One pass finds the largest of new counters, and a later one sets them. */
#include "case.h"

int main(void) {
    long count = 12 * MIB, largest = 0;
    volatile long *counters = (long *)map(count * sizeof *counters, ANONYMOUS);
    if (CURED) memset((void *)counters, 0, count * sizeof *counters);
    for (long index = 0; index < count; index += 64) largest |= counters[index]; // here
    for (long index = 0; index < count; index += 64) counters[index] = largest + 1;
}
