/* Millions of small blocks come and go without reaching the kernel. */
#include "case.h"

int main(void) {
    static char *volatile blocks[1000];
    for (long round = 0; round < 4000000; round++) free(blocks[round % 1000]), blocks[round % 1000] = malloc(16 + round % 900);
}
