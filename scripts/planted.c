/*
 * A program with known costs, for scripts/bench-account and scripts/bench-measuring.
 *
 *   planted work PAGES TURNS FAULTS   TURNS of arithmetic before each of PAGES stores, to new pages if FAULTS is 1
 *   planted mix                       hashing, faults, munmap and a sleep on two threads; prints what each took
 *   planted churn PAGES ROUNDS        maps, touches and unmaps; prints the wall time and the kernel's CPU time
 *   planted calls COUNT               the cheapest system call; prints the same
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Each turn waits for the one before, so its time depends little on what else the core is doing. */
static inline __attribute__((always_inline)) void turn(long turns)
{
	uint64_t state = 1;

	for (long done = 0; done < turns; done++) {
		state = (state ^ state >> 29) * 0x9e3779b97f4a7c15;
		__asm__ volatile("" : "+r"(state));
	}
}

/* The built-in phase rules know this name. */
__attribute__((noinline)) void siphash_planted(long turns)
{
	turn(turns);
}

static volatile char *small_pages(size_t bytes)
{
	void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (start == MAP_FAILED) {
		perror("mmap");
		exit(1);
	}
	madvise(start, bytes, MADV_NOHUGEPAGE);
	return start;
}

static void work(size_t pages, long turns, int faults)
{
	size_t page = (size_t)getpagesize();
	volatile char *memory = small_pages(pages * page);

	for (size_t index = 0; index < pages; index++) {
		turn(turns);
		memory[faults ? index * page : 0] = 1;
	}
}

struct took {
	uint64_t hash, faults, munmap, sleep;
};

static void *stretches(void *result)
{
	const clockid_t cpu = CLOCK_THREAD_CPUTIME_ID;
	size_t page = (size_t)getpagesize(), bytes = 16384 * page;
	volatile char *memory = small_pages(bytes);
	struct took *took = result;
	uint64_t start = clock_ns(cpu);

	siphash_planted(100000000);
	took->hash = clock_ns(cpu) - start;
	start = clock_ns(cpu);
	for (size_t offset = 0; offset < bytes; offset += page)
		memory[offset] = 1;
	took->faults = clock_ns(cpu) - start;
	start = clock_ns(cpu);
	munmap((void *)memory, bytes);
	took->munmap = clock_ns(cpu) - start;
	start = clock_ns(CLOCK_MONOTONIC);
	usleep(200000);
	took->sleep = clock_ns(CLOCK_MONOTONIC) - start;
	return NULL;
}

static void mix(void)
{
	struct took first, second;
	pthread_t thread;
	uint64_t start;

	pthread_create(&thread, NULL, stretches, &second);
	stretches(&first);
	start = clock_ns(CLOCK_MONOTONIC);
	pthread_join(thread, NULL);
	first.sleep += clock_ns(CLOCK_MONOTONIC) - start;
	printf("took %lu %lu %lu %lu\n", first.hash + second.hash, first.faults + second.faults,
	       first.munmap + second.munmap, first.sleep + second.sleep);
}

static void print_times(uint64_t start)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	printf("took %lu %ld\n", clock_ns(CLOCK_MONOTONIC) - start,
	       usage.ru_stime.tv_sec * 1000000000 + usage.ru_stime.tv_usec * 1000);
}

static void churn(size_t pages, long rounds)
{
	size_t page = (size_t)getpagesize();

	while (rounds-- > 0) {
		volatile char *memory = small_pages(pages * page);

		for (size_t index = 0; index < pages; index++)
			memory[index * page] = 1;
		munmap((void *)memory, pages * page);
	}
}

int main(int count, char **words)
{
	uint64_t start = clock_ns(CLOCK_MONOTONIC);

	if (count == 5 && !strcmp(words[1], "work")) {
		work(strtoul(words[2], NULL, 10), atol(words[3]), atoi(words[4]));
	} else if (count == 2 && !strcmp(words[1], "mix")) {
		mix();
	} else if (count == 4 && !strcmp(words[1], "churn")) {
		churn(strtoul(words[2], NULL, 10), atol(words[3]));
		print_times(start);
	} else if (count == 3 && !strcmp(words[1], "calls")) {
		for (long left = atol(words[2]); left > 0; left--)
			getppid();
		print_times(start);
	} else {
		fputs("usage: planted work PAGES TURNS FAULTS | mix | churn PAGES ROUNDS | calls COUNT\n", stderr);
		return 2;
	}
	return 0;
}
