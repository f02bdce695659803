/*
 * Repeats and copies through the allocator, as C or as C++. kinds.rs is the same program in Rust.
 *
 * It prints the kernel's own counts of the faults that it took to fill a buffer again, and to write it beside a child.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BYTES = 40 << 20, ROUNDS = 3 };

#ifdef __cplusplus
static char *obtain(void) { return new char[BYTES]; }
static void give_back(char *buffer) { delete[] buffer; }
#else
static char *obtain(void) { return malloc(BYTES); }
static void give_back(char *buffer) { free(buffer); }
#endif

static long faults_to_fill(char *buffer) {
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    memset(buffer, 1, BYTES);
    __asm__ volatile("" : : "r"(buffer) : "memory");
    getrusage(RUSAGE_SELF, &after);
    return after.ru_minflt - before.ru_minflt;
}

int main(void) {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    long repeats = 0;
    char *buffer = obtain();
    faults_to_fill(buffer);
    for (int round = 0; round < ROUNDS; round++) {
        give_back(buffer);
        buffer = obtain();
        repeats += faults_to_fill(buffer);
    }
    pid_t child = fork();
    if (child <= 0) _exit(child < 0 || sleep(100));
    long copies = faults_to_fill(buffer);
    kill(child, SIGKILL);
    wait(NULL);
    fprintf(stderr, "%ld %ld\n", repeats, copies);
}
