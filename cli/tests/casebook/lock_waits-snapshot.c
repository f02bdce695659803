/* A server forks for a snapshot, and the page faults of its threads wait for that. */
#include "case.h"
#include <spawn.h>

static volatile int stop;
static char *state;

static void take_snapshots(void) {
    char *words[] = {"true", NULL};
    for (int round = 0; round < 30; round++) {
        pid_t child;
        if (CURED) posix_spawnp(&child, words[0], NULL, NULL, words, NULL);
        else if (!fork()) _exit(0); // here
        wait(NULL);
    }
}

/* Each fork write-protects the state, so that its pages fault again. */
static void *serve(void *unused) {
    static long next;
    for (; !stop; usleep(200)) state[__sync_fetch_and_add(&next, PAGE) % (128 * MIB)] = 1;
    return unused;
}

int main(void) {
    state = map(128 * MIB, ANONYMOUS);
    TOUCH(state, 128 * MIB);
    beside(8, serve, take_snapshots, &stop);
}
