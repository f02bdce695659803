/* A large process starts small programs. */
#include "case.h"

int main(void) {
    char *state = map(96 * MIB, ANONYMOUS);
    TOUCH(state, 96 * MIB);
    for (volatile int task = 0; task < 60; task++) {
        pid_t child = CURED ? vfork() : fork(); // here
        if (!child) execlp("true", "true", NULL), _exit(1);
        wait(NULL);
    }
}
