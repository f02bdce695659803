/* A server forks for a snapshot, and the page faults of its threads wait for that. */
#include "case.h"
#include <spawn.h>

static volatile int stop;

static void take_snapshots(void) {
    char *state = map(128 * MIB, ANONYMOUS), *words[] = {"true", NULL};
    TOUCH(state, 128 * MIB);
    for (int round = 0; round < 30; round++) {
        pid_t child;
        if (CURED) posix_spawnp(&child, words[0], NULL, NULL, words, NULL);
        else if (!fork()) _exit(0); // here
        wait(NULL);
    }
}

static void *serve(void *unused) {
    /* Each fork write-protects the ring, so its pages fault again and again, and memory does not grow. */
    char *ring = map(2 * MIB, ANONYMOUS);
    TOUCH(ring, 2 * MIB);
    for (long at = 0; !stop; usleep(200)) ring[at = (at + PAGE) % (2 * MIB)] = 1;
    return unused;
}

int main(void) { beside(8, serve, take_snapshots, &stop); }
