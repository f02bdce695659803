/* It takes its memory at the start, and then mostly waits. */
#include "case.h"

int main(void) {
    char *cache = map(24 * MIB, ANONYMOUS);
    TOUCH(cache, 24 * MIB);
    for (int request = 0; request < 60; request++) compute(2000000), usleep(20000);
}
