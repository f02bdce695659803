/*
 * Memory that is faulted in again and again, beside memory that is faulted in once.
 *
 *   churn          5 buffers of 40 MiB from malloc, one after another
 *   churn heap     200 times, 1 MiB of small blocks that make the heap grow and shrink
 *   churn storm N  N small mappings from each of two sites, of which only one touches its pages, then a large one
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define APART __attribute__((noipa))
enum { BYTES = 40 << 20, PAGE = 4096 };

APART static char *keep_index(void) { return malloc(BYTES); }

APART static char *new_buffer(size_t bytes)
{
	return malloc(bytes); /* allocates */
}

APART static void fill_buffer(char *buffer, size_t bytes)
{
	memset(buffer, 1, bytes); /* touches */
}

APART static void drop_buffer(char *buffer)
{
	free(buffer); /* releases */
}

static inline __attribute__((always_inline)) char *map(size_t bytes)
{
	return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); /* idle */
}

static void storm(int rounds)
{
	for (int round = 0; round < rounds; round++) {
		char *used = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); /* used */
		char *idle = map(PAGE);

		*(volatile char *)used = 1;
		munmap(used, PAGE);
		munmap(idle, PAGE);
	}
	fill_buffer(mmap(NULL, 300 * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 300 * PAGE); /* rare */
}

static void heap(void)
{
	char *blocks[16];

	for (int round = 0; round < 200; round++) {
		for (int index = 0; index < 16; index++)
			fill_buffer(blocks[index] = new_buffer(64 << 10), 64 << 10);
		for (int index = 0; index < 16; index++)
			drop_buffer(blocks[index]);
	}
}

int main(int count, char **words)
{
	if (count > 2) {
		storm(atoi(words[2]));
	} else if (count > 1) {
		heap();
	} else {
		fill_buffer(keep_index(), BYTES);
		for (int round = 0; round < 5; round++) {
			char *buffer = new_buffer(BYTES);

			fill_buffer(buffer, BYTES);
			drop_buffer(buffer);
		}
	}
	return 0;
}
