/* Names each signal that it gets. SIGALRM ends it, after it has mapped memory once more. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

int main(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    setvbuf(stdout, NULL, _IONBF, 0);
    printf("ready\n");
    for (int signal; sigwait(&all, &signal) == 0 && signal != SIGALRM;)
        printf("got %d.\n", signal);
    puts(mmap(NULL, 4 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED ? "failed" : "cleaned up");
    return 0;
}
