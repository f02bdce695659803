/* A program tells itself of each item with a signal. */
#include "case.h"

static volatile long items;
static void on_item(int number) { items += number > 0; }

int main(void) {
    signal(SIGUSR1, on_item);
    for (int item = 0, is_cured = CURED; item < 100000; item++, compute(200))
        is_cured ? on_item(1) : (void)raise(SIGUSR1); // here
}
