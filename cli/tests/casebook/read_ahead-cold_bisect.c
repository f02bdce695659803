/* Binary searches in a sorted file. */
#include "case.h"

int main(void) {
    long bytes;
    volatile char *sorted = map_data(&bytes, PROT_READ, MAP_PRIVATE);
    for (int search = 0, file = open("data", O_RDONLY); search < 30; search++) {
        for (long low = 0, high = bytes, wanted = random() % bytes; high - low > 1;) {
            long middle = (low + high) / 2;
            char found;
            if (!CURED) found = sorted[middle]; // here
            else if (pread(file, &found, 1, middle) != 1) return 1;
            *(middle + (found & 0) > wanted ? &high : &low) = middle;
        }
    }
    compute(10000000);
}
