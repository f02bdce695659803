/* Two processes do little but wake each other. */
#include "case.h"

int main(void) {
    int there[2], back[2];
    char byte = 0;
    if (pipe(there) || pipe(back)) return 1;
    int is_parent = fork();
    for (int round = 0; round < 5000; round++, compute(5000))
        if (write((is_parent ? there : back)[1], &byte, 1) != 1 || read((is_parent ? back : there)[0], &byte, 1) != 1) return 1;
    wait(NULL);
}
