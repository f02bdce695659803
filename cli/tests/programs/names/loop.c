/*
 * Uses CPU time in NAME_inner, which is inlined into NAME_outer. Builds with different names have the same code.
 *
 *   loop MS           for so many milliseconds
 *   loop MS LIBRARY   the same in a library that was built from this file, after unlinking it
 *   loop MS leave     on a thread, once the main thread has exited and standard input has closed
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define JOINED(name, part) name##part
#define NAMED(name, part) JOINED(name, part)

static inline __attribute__((always_inline)) void NAMED(NAME, _inner)(void)
{
	for (volatile int step = 0; step < 100000; step++) {
	}
}

__attribute__((noipa)) void *NAMED(NAME, _outer)(void *ms)
{
	for (clock_t end = clock() + (long)ms * (CLOCKS_PER_SEC / 1000); clock() < end;)
		NAMED(NAME, _inner)();
	return NULL;
}

static void *when_told(void *ms)
{
	char byte;

	return read(0, &byte, 1) == 0 ? NAMED(NAME, _outer)(ms) : NULL;
}

int main(int count, char **words)
{
	void *(*run)(void *) = NAMED(NAME, _outer), *ms = (void *)atol(words[1]);
	pthread_t thread;

	if (count > 2 && !strcmp(words[2], "leave")) {
		pthread_create(&thread, NULL, when_told, ms);
		pthread_exit(NULL);
	}
#ifndef STATIC
	if (count > 2) {
		run = (void *(*)(void *))dlsym(dlopen(words[2], RTLD_NOW), "plugin_outer");
		unlink(words[2]);
	}
#endif
	return run(ms) != NULL;
}
