/* An interpreter leaves its checks for null to a protected page. */
#include "case.h"
#include <setjmp.h>

static sigjmp_buf recover;
static void on_fault(int number) { siglongjmp(recover, number); }

int main(void) {
    volatile char *null = mmap(NULL, PAGE, PROT_NONE, ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_NODEFER}, NULL);
    for (volatile int step = 0, is_cured = CURED; step < 60000; step++, compute(200))
        if (!sigsetjmp(recover, 0) && !is_cured) *null = 1; // here
}
