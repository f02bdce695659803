/* Forked workers only read the objects, but count references inside them. */
#include "case.h"

struct object { long references; char payload[PAGE / 2]; };
enum { OBJECTS = 8192 };

int main(void) {
    volatile struct object *objects = (struct object *)map(OBJECTS * sizeof *objects, ANONYMOUS);
    static volatile long apart[OBJECTS];
    TOUCH(objects, OBJECTS * (long)sizeof *objects);
    for (int worker = 0; worker < 20; worker++, wait(NULL)) {
        if (fork()) continue;
        for (int index = 0, is_cured = CURED; index < OBJECTS; index++)
            *(is_cured ? &apart[index] : &objects[index].references) += objects[index].payload[0]; // here
        compute(1000000);
        _exit(0);
    }
}
