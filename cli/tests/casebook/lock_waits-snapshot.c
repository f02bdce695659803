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
    char *log = map(64 * MIB, ANONYMOUS);
    for (long at = 0; !stop; usleep(200)) log[at = (at + PAGE) % (64 * MIB)] = 1;
    return unused;
}

int main(void) { beside(8, serve, take_snapshots, &stop); }
