/* A loader patches each page of a privately mapped file, again for each run. */
#include "case.h"

int main(void) {
    static char buffer[16 * MIB];
    for (long run = 0, bytes = 0; run < 20; run++) {
        char *image = CURED ? buffer : map_data(&bytes, READ_WRITE, MAP_PRIVATE);
        if (CURED && read(open("data", O_RDONLY), buffer, sizeof buffer) < 0) return 1;
        TOUCH(image, 16 * MIB); // here
        if (!CURED) munmap(image, bytes);
    }
}
