/* swapping PAGES: writes so many pages, then has them swapped out before it reads them and before it writes them. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **words) {
    long page = getpagesize(), bytes = count == 2 ? atol(words[1]) * page : 0;
    volatile char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return 2;
    for (int pass = 0; pass < 3; pass++) {
        if (pass > 0 && madvise((void *)start, bytes, MADV_PAGEOUT))
            return 1;
        for (long at = 0; at < bytes; at += page)
            pass == 1 ? start[at] : (start[at] = 1);
    }
    return 0;
}
