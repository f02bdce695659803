// Fills a grid by rows, and adds it up by columns.
#include <stdio.h>

enum { N = 2048 };
static double grid[N][N];

__attribute__((noinline)) static double by_columns(void) {
    double sum = 0;
    for (int column = 0; column < N; column++)
        for (int row = 0; row < N; row++)
            sum += grid[row][column];
    return sum;
}

int main(void) {
    for (int row = 0; row < N; row++)
        for (int column = 0; column < N; column++)
            grid[row][column] = row + column;
    printf("%.0f\n", by_columns());
}
