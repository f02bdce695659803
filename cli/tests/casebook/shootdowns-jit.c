/* A JIT protects its page of code after each function that it writes, while another thread runs. */
#include "case.h"

static volatile int stop;
static volatile long steps;

static void *count(void *unused) {
    for (pin(1); !stop; compute(100)) steps++;
    return unused;
}

static void emit(void) {
    char *code = map(PAGE, ANONYMOUS);
    for (int round = 0, batch = CURED ? 1000 : 1; round < 8000; round++) {
        await(&steps, &stop);
        code[round % PAGE] = 1;
        if (round % batch == 0) mprotect(code, PAGE, PROT_READ), mprotect(code, PAGE, READ_WRITE); // here
    }
}

int main(void) {
    pin(0);
    beside(1, count, emit, &stop);
}
