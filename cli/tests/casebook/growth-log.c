/* A log in memory that nothing ever shortens. */
#include "case.h"

int main(void) {
    char *log = map(30 * MIB, ANONYMOUS);
    for (long entry = 0; entry < 300; entry++, usleep(4000))
        TOUCH(log + (CURED ? entry % 10 : entry) * 24 * PAGE, 24 * PAGE); // here
}
