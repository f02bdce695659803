/* A few hundred look-ups at random in a large file. */
#include "case.h"

int main(void) {
    long bytes, sum = 0;
    volatile char *records = map_data(&bytes, PROT_READ, MAP_SHARED);
    if (CURED) madvise((void *)records, bytes, MADV_RANDOM);
    for (int lookup = 0; lookup < 200; lookup++) sum += records[random() % bytes]; // here
    compute(10000000);
    return sum == 42;
}
