// Walks a matrix by columns, after filling it by rows. The argument says where the matrix lies.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ROWS = 2048, COLUMNS = 520, WALKED = 48 };
typedef double Row[COLUMNS];
Row grid[ROWS];

__attribute__((noinline)) static void by_rows(Row *rows) {
    for (int row = 0; row < ROWS; row++)
        rows[row][0] = row;
}

__attribute__((noinline)) static double by_columns(Row *rows) {
    double sum = 0;
    for (int column = 0; column < WALKED; column++)
        for (int row = 0; row < ROWS; row++)
            sum += rows[row][column]; // the walk
    return sum;
}

// Generates `ret`, runs it, and names it afterwards.
static void generate(void) {
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[40];
#ifdef __aarch64__
    memcpy(code, "\xc0\x03\x5f\xd6", 4);
#else
    code[0] = 0xc3;
#endif
    __builtin___clear_cache(code, code + 4);
    ((void (*)(void))code)();
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 4 made_at_run_time\n", (long)code);
    fclose(map);
    printf("%s", path);
}

int main(int count, char **words) {
    const char *place = words[count - 1];
    void *rows = grid;
    if (!strcmp(place, "calloc")) {
        void *volatile before = malloc(100000);
        free(before);
        rows = calloc(ROWS, sizeof(Row)); // calloc
    } else if (!strcmp(place, "realloc")) {
        void *volatile small = malloc(100000);
        rows = realloc(small, sizeof grid); // realloc
    } else if (!strcmp(place, "aligned")) {
        if (posix_memalign(&rows, 4096, sizeof grid)) // aligned
            return 1;
    } else if (!strcmp(place, "mmap")) {
        rows = mmap(0, sizeof grid, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); // mmap
        generate();
    }
    by_rows(rows);
    return by_columns(rows) < 0;
}
