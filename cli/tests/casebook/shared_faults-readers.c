/* Short-lived readers map a table in /dev/shm. */
#include "case.h"

int main(void) {
    char name[32];
    sprintf(name, "/casebook-%d", getpid());
    int table = shm_open(name, O_RDWR | O_CREAT, 0600), readers = CURED ? 1 : 100;
    static char row[PAGE];
    for (long at = 0; at < 32 * MIB; at += PAGE)
        if (write(table, row, PAGE) != PAGE) return 1;
    for (int reader = 0; reader < readers; reader++, wait(NULL)) {
        if (fork()) continue;
        volatile char *rows = mmap(NULL, 32 * MIB, PROT_READ, MAP_SHARED, table, 0);
        for (long at = 0; at < 32 * MIB; at += PAGE) (void)rows[at]; // here
        compute(CURED ? 1500000000 : 0);
        _exit(0);
    }
    shm_unlink(name);
}
