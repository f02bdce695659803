/* All of a file that is not cached is used, in no order. */
#include "case.h"

int main(void) {
    long bytes, sum = 0;
    volatile char *samples = map_data(&bytes, PROT_READ, MAP_SHARED | (CURED ? MAP_POPULATE : 0));
    for (int sample = 0; sample < 200000; sample++) sum += samples[random() % bytes]; // here
    compute(10000000);
    return sum == 42;
}
