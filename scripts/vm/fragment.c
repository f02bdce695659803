/*
 * Fragments the test guest's memory: takes nearly all of it, gives back fifteen pages in sixteen, prints a line and
 * waits to be killed. Most memory is then free, but a huge page can be had only by compaction.
 *
 * With the argument `locked` the pages that it keeps are locked. Under vm.compact_unevictable_allowed=0 compaction
 * cannot move those, so no huge page can be had at all.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

enum { PAGE = 4096, GROUP = 16 * PAGE };

/* The kernel hands out small free blocks first, so what is left untaken is in huge ones. It must be little. */
static const size_t UNTAKEN = 24 << 20;

int main(int argc, char **argv)
{
	struct sysinfo memory;

	if (sysinfo(&memory))
		err(1, "sysinfo");
	if (memory.totalram * memory.mem_unit > 1ul << 30)
		errx(1, "this takes all memory, and is only for the small guest of scripts/test-vm");

	size_t bytes = (memory.freeram * memory.mem_unit - UNTAKEN) / GROUP * GROUP;
	char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (start == MAP_FAILED || madvise(start, bytes, MADV_NOHUGEPAGE) || madvise(start, bytes, MADV_POPULATE_WRITE))
		err(1, "cannot take %zu bytes", bytes);
	for (size_t at = 0; at < bytes; at += GROUP)
		if (madvise(start + at + PAGE, GROUP - PAGE, MADV_DONTNEED))
			err(1, "cannot give pages back");
	if (argc > 1 && !strcmp(argv[1], "locked") && mlockall(MCL_CURRENT | MCL_ONFAULT))
		err(1, "mlockall");
	puts("ready");
	fflush(stdout);
	pause();
}
