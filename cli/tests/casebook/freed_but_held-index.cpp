/* An index that is dropped after loading, below a result that stays. */
#include "case.h"
#include <array>
#include <list>
#include <malloc.h>

int main() {
    long began_ns = now_ns();
    std::list<std::array<long, 100>> index(30000), result(1);
    index.clear();
    if (CURED) malloc_trim(0);
    linger(began_ns);
}
