/* A cached file is mapped anew for each query. */
#include "case.h"

int main(void) {
    long bytes, sum = 0;
    volatile char *index = map_data(&bytes, PROT_READ, MAP_SHARED);
    for (int query = 0; query < 20; query++) {
        for (long at = 0; at < bytes; at += 16 * PAGE) sum += index[at]; // here
        if (!CURED) munmap((void *)index, bytes), index = map_data(&bytes, PROT_READ, MAP_SHARED);
        compute(CURED ? 20000000 : 1000000);
    }
    return sum == 42;
}
