/* Runs a copy of its own loop from anonymous memory. With an argument it names that in its perf map, at its exit. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

extern char __start_loop[], __stop_loop[];

__attribute__((used, section("loop"))) static void spin(void)
{
	for (volatile int step = 0; step < 100000; step++) {
	}
}

int main(int count, char **words)
{
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[32];

	memcpy(code, __start_loop, __stop_loop - __start_loop);
	__builtin___clear_cache(code, code + 4096);
	while (clock() < CLOCKS_PER_SEC / 4)
		((void (*)(void))code)();
	if (count > 1) {
		sprintf(path, "/tmp/perf-%d.map", getpid());
		fprintf(fopen(path, "w"), "%p 1000 %s\n", code, words[1]);
	}
	return 0;
}
