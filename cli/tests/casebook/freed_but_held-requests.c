/* A burst of requests, of which a few leave a session behind. */
#include "case.h"

enum { REQUESTS = 24000 };
static char *volatile requests[REQUESTS];

int main(void) {
    long began_ns = now_ns();
    for (int index = 0; index < REQUESTS; index++) {
        requests[index] = memset(malloc(1000), 1, 1000);
        if (CURED && index % 1000 == 999)
            for (int done = index - 999; done < index; done++) free(requests[done]);
    }
    for (int index = 0; index < REQUESTS && !CURED; index++)
        if (index % 1000 != 999) free(requests[index]);
    linger(began_ns);
}
