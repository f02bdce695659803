/* A server that forgets to free each request's buffer. */
#include "case.h"

int main(void) {
    for (int request = 0; request < 300; request++, usleep(4000)) {
        char *buffer = malloc(96 << 10); // here
        TOUCH(buffer, 96 << 10); // here
        if (CURED) free(buffer);
    }
}
