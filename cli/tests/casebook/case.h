/* What the casebook's C programs share. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CURED (getenv("CURED") != NULL)
#define MIB (1L << 20)
#define PAGE 4096L
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
/* A macro, so that its faults are the caller's line's. */
#define TOUCH(start, bytes) for (long at_ = 0; at_ < (bytes); at_ += PAGE) ((volatile char *)(start))[at_] = 1

static inline long now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static inline void compute(long rounds) {
    for (volatile long round = 0; round < rounds; round++) {}
}

/* Stays as it is for long enough to be read, also on a busy machine. */
static inline void linger(long began_ns) { usleep(400000 + (now_ns() - began_ns) / 500); }

/* Small pages, whatever the host's mode. */
static inline char *map(long bytes, int flags) {
    char *start = (char *)mmap(NULL, bytes, READ_WRITE, flags, -1, 0);
    madvise(start, bytes, MADV_NOHUGEPAGE);
    return start;
}

static inline char *map_data(long *bytes, int protection, int flags) {
    int file = open("data", O_RDONLY);
    char *start = (char *)mmap(NULL, *bytes = lseek(file, 0, SEEK_END), protection, flags, file, 0);
    close(file);
    return start;
}

/* Runs `work` on `count` threads while `lead` runs on this one. Both are to end once `*stop` is set. */
static inline void beside(int count, void *(*work)(void *), void (*lead)(void), volatile int *stop) {
    pthread_t threads[8];
    for (int index = 0; index < count; index++) pthread_create(&threads[index], NULL, work, NULL);
    lead();
    *stop = 1;
    for (int index = 0; index < count; index++) pthread_join(threads[index], NULL);
}

/* Keeps this thread on the first or the second of the CPUs that the process may use. */
static inline void pin(int which) {
    static cpu_set_t allowed;
    cpu_set_t one;
    if (!CPU_COUNT(&allowed)) sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && which-- == 0) CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

/* For two threads that are to run at once, also on a busy machine: waits until the other is seen to count. */
static inline void await(volatile long *others, volatile int *stop) {
    for (long seen = *others, since_ns = now_ns(); *others == seen && !*stop;)
        if (now_ns() - since_ns > 200000) usleep(100), seen = *others, since_ns = now_ns();
}
