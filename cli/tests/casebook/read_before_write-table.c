/* A hash table looks whether a slot is empty before it fills it. */
#include "case.h"

int main(void) {
    volatile long *slots = (long *)map(128 * MIB, ANONYMOUS | (CURED ? MAP_POPULATE : 0));
    unsigned long key = 1;
    for (int insert = 0; insert < 200000; insert++) {
        key = key * 6364136223846793005UL + 1;
        if (!slots[key >> 40]) slots[key >> 40] = key; // here
    }
}
