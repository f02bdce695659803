/* Threads wait for a lock of their own, not the kernel's. */
#include "case.h"

static volatile int stop;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void *work(void *unused) {
    for (int round = 0; round < 2000; round++) pthread_mutex_lock(&turn), compute(20000), pthread_mutex_unlock(&turn);
    return unused;
}

static void lead(void) { work(NULL); }

int main(void) { beside(3, work, lead, &stop); }
