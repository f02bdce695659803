/* A server forks a process for each client, and all use one pool of buffers. */
#include "case.h"

int main(void) {
    char *pool = map(32 * MIB, MAP_SHARED | MAP_ANONYMOUS);
    int clients_each = CURED ? 30 : 1;
    TOUCH(pool, 32 * MIB);
    for (int client = 0; client < 30; client += clients_each, wait(NULL)) {
        if (fork()) continue;
        for (int served = 0; served < clients_each; served++, compute(CURED ? 60000000 : 0))
            TOUCH(pool, 32 * MIB); // here
        _exit(0);
    }
}
