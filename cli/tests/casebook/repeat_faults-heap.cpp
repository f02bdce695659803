/* A list grows and shrinks, and malloc trims its heap each time. */
#include "case.h"
#include <array>
#include <list>
#include <malloc.h>

int main() {
    if (CURED) mallopt(M_TRIM_THRESHOLD, 1 << 30);
    for (int round = 0; round < 60; round++) {
        std::list<std::array<char, 8000>> rows;
        for (int row = 0; row < 1000; row++) rows.emplace_back(); // here
    }
}
