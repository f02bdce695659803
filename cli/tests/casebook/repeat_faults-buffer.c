/* A large buffer is allocated for each frame. */
#include "case.h"

static void render(char *frame) { TOUCH(frame, 40 * MIB); }

int main(void) {
    char *frame = NULL;
    for (int number = 0; number < 12; number++) {
        if (!frame) frame = malloc(40 * MIB); // here
        render(frame);
        if (!CURED) free(frame), frame = NULL;
    }
}
