/* Each coroutine gets a stack of its own, and hardly uses it. */
#include "case.h"

int main(void) {
    char *stack = NULL;
    for (int task = 0, is_cured = CURED; task < 50000; task++, compute(200)) {
        if (!stack) stack = mmap(NULL, 16 * PAGE, READ_WRITE, ANONYMOUS, -1, 0); // here
        if (!is_cured) munmap(stack, 16 * PAGE), stack = NULL; // here
    }
}
