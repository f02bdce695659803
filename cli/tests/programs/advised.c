/* Makes memory in every way that the adviser must follow, and says itself whether each piece was advised.
 *
 * Each argument is one step. A step prints its name, and 1 or 0 by the `hg` flag in its own smaps.
 * What follows `--` is a program to become. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define PLAIN (MAP_PRIVATE | MAP_ANONYMOUS)
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(99)))

static char bss[16 * MIB];
static volatile sig_atomic_t handled;

/* The rest of the line that begins with `key`, in the smaps entry of `address`. */
static const char *field(void *address, const char *key) {
    static __thread char line[512];
    FILE *smaps = fopen("/proc/self/smaps", "r");
    int inside = 0;
    for (uintptr_t start, end; fgets(line, sizeof line, smaps);) {
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2)
            inside = start <= (uintptr_t)address && (uintptr_t)address < end;
        else if (inside && !strncmp(line, key, strlen(key)))
            break;
    }
    fclose(smaps);
    return line + strlen(key);
}

static int is_advised(void *address) { return strstr(field(address, "VmFlags:"), " hg") != NULL; }

static char *map(size_t bytes, int flags) {
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static void *in_thread(void *result) {
    *(int *)result = is_advised(map(8 * MIB, PLAIN));
    return NULL;
}

static void map_in_handler(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    if (info->si_code != SI_QUEUE || info->si_value.sival_int != handled++)
        _exit(98);
    munmap(map(4 * MIB, PLAIN), 4 * MIB);
}

/* Numbered signals, whose handler maps memory too, must all arrive in order while mappings are being advised. */
static int under_signals(void) {
    enum { SIGNALS = 300 };
    struct sigaction action = {.sa_sigaction = map_in_handler, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGRTMIN + 3, &action, NULL);
    if (fork() == 0) {
        for (int number = 0; number < SIGNALS; number++, usleep(300))
            sigqueue(getppid(), SIGRTMIN + 3, (union sigval){.sival_int = number});
        _exit(0);
    }
    int advised = 1;
    /* Made twice, this mapping would fail. */
    char *place = (char *)((uintptr_t)1 << 37);
    for (int turn = 0; handled < SIGNALS; turn++) {
        CHECK(mmap(place, 4 * MIB, PROT_READ | PROT_WRITE, PLAIN | MAP_FIXED_NOREPLACE, -1, 0) == place);
        advised &= turn % 16 || is_advised(place);
        munmap(place, 4 * MIB);
    }
    return wait(NULL) > 0 && advised;
}

/* The parent must see its child stop, stay stopped, go on and exit. */
static int job_control(void) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        raise(SIGSTOP);
        _exit(40 + is_advised(map(8 * MIB, PLAIN)));
    }
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
    usleep(50000);
    CHECK(waitpid(child, &status, WNOHANG) == 0 && kill(child, SIGCONT) == 0);
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status) - 40;
}

static int heap(void) {
    char *start = sbrk(0);
    for (int step = 0; step < 100; step++)
        memset(sbrk(100000), 1, 100000);
    CHECK(sbrk(0) == start + 10000000 && (char *)syscall(SYS_brk, 0) == start + 10000000);
    sbrk(-50000);
    CHECK(((char *)sbrk(50000))[40000] == 0);
    return is_advised(start + 5000000);
}

static int status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, __WALL) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static void *map_for_ever(void *unused) {
    for (;;)
        munmap(map(MIB, PLAIN), MIB);
    return unused;
}

/* A filter of the program's own that kills at `madvise`. It comes while another thread is being advised, and a
 * grandchild inherits it. */
static int sandboxed(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_madvise, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, rules};
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, map_for_ever, NULL) == 0 && usleep(10000) == 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
    pid_t child = fork();
    if (child == 0) {
        pid_t grandchild = fork();
        _exit(grandchild ? status_of(grandchild) : is_advised(map(8 * MIB, PLAIN)));
    }
    return status_of(child) + is_advised(map(8 * MIB, PLAIN));
}

/* Strict seccomp must be granted, and must bite. */
static int strict(void) {
    pid_t child = fork();
    if (child == 0) {
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
        _exit(0);
    }
    CHECK(status_of(child) == 128 + SIGKILL);
    return 1;
}

static int untraced(int uses_clone3) {
    struct clone_args arguments = {.flags = CLONE_UNTRACED, .exit_signal = SIGCHLD};
    pid_t child = uses_clone3 ? syscall(SYS_clone3, &arguments, sizeof arguments)
                              : syscall(SYS_clone, CLONE_UNTRACED | SIGCHLD, 0, 0, 0, 0);
    if (child == 0)
        _exit(is_advised(map(8 * MIB, PLAIN)));
    CHECK(arguments.flags == CLONE_UNTRACED);
    return status_of(child);
}

/* A child is traced at its own request, and another as soon as it is born. */
static int debugs(void) {
    pid_t child = fork();
    if (child == 0)
        _exit(ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0);
    CHECK(status_of(child) == 0);
    if ((child = fork()) == 0)
        _exit(sleep(100));
    long refused = ptrace(PTRACE_SEIZE, child, NULL, NULL);
    CHECK(kill(child, SIGKILL) == 0 && !refused);
    return status_of(child) == 128 + SIGKILL;
}

/* Makes enough other calls to get the adviser's filter. */
static int gets_filter(void) {
    for (int call = 0; call < 1100; call++)
        getppid();
    return prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER;
}

/* The heap must grow up to its limit, although no whole huge page is allowed. */
static int limited_heap(void) {
    pid_t child = fork();
    if (child == 0) {
        char *end = sbrk(0);
        sbrk(2 * MIB - (uintptr_t)end % (2 * MIB));
        struct rlimit limit = {0, RLIM_INFINITY};
        do
            limit.rlim_cur += 64 << 10, setrlimit(RLIMIT_AS, &limit);
        while (mmap(NULL, 4096, PROT_NONE, PLAIN, -1, 0) == MAP_FAILED);
        limit.rlim_cur += 64 << 10, setrlimit(RLIMIT_AS, &limit);
        _exit(sbrk(4096) != (void *)-1);
    }
    return status_of(child);
}

/* Fills shared memory, and holds it long enough to be seen. */
static int memfd(int collapses) {
    enum { COLLAPSE = 25 };
    int file = memfd_create("guest", 0);
    CHECK(ftruncate(file, 16 * MIB) == 0);
    char *memory = mmap((void *)((uintptr_t)1 << 36), 16 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    memset(memory, 1, 16 * MIB);
    if (collapses)
        madvise(memory, 16 * MIB, COLLAPSE);
    memset(memory, 2, 16 * MIB);
    usleep(300000);
    return atoi(field(memory, "ShmemPmdMapped:")) == 16 << 10;
}

static int step(const char *name) {
    int result = 0;
    if (!strcmp(name, "mmap"))
        return is_advised(map(8 * MIB, PLAIN));
    if (!strcmp(name, "bss"))
        return is_advised(bss + 8 * MIB);
    if (!strcmp(name, "mremap"))
        return is_advised(mremap(map(4096, PLAIN), 4096, 8 * MIB, MREMAP_MAYMOVE));
    if (!strcmp(name, "populate")) {
        char *memory = map(32 * MIB, PLAIN | MAP_POPULATE);
        CHECK(atoi(field(memory, "Rss:")) >= 32 << 10);
        return is_advised(memory);
    }
    if (!strcmp(name, "refused"))
        return mmap(NULL, (size_t)1 << 62, PROT_READ | PROT_WRITE, PLAIN | MAP_POPULATE, -1, 0) == MAP_FAILED;
    if (!strcmp(name, "thread")) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, in_thread, &result) == 0 && pthread_join(thread, NULL) == 0);
        return result;
    }
    if (!strcmp(name, "hold")) {
        memset(map(64 * MIB, PLAIN), 1, 64 * MIB);
        return usleep(300000) == 0;
    }
    if (!strcmp(name, "ptrace"))
        return debugs();
    if (!strcmp(name, "strict"))
        return strict();
    if (!strcmp(name, "clone") || !strcmp(name, "clone3"))
        return untraced(!strcmp(name, "clone3"));
    if (!strcmp(name, "filter"))
        return gets_filter();
    if (!strcmp(name, "limit"))
        return limited_heap();
    if (!strcmp(name, "rights"))
        return geteuid() != getuid();
    if (!strcmp(name, "helper")) {
        pid_t child = fork();
        if (child == 0)
            _exit(execl("./helper", "helper", "rights", NULL));
        return status_of(child) == 0;
    }
    if (!strcmp(name, "memfd") || !strcmp(name, "collapse"))
        return memfd(!strcmp(name, "collapse"));
    if (!strcmp(name, "heap"))
        return heap();
    if (!strcmp(name, "signals"))
        return under_signals();
    if (!strcmp(name, "stop"))
        return job_control();
    CHECK(!strcmp(name, "sandbox"));
    return sandboxed();
}

int main(int count, char **words) {
    setvbuf(stdout, NULL, _IONBF, 0);
    for (int index = 1; index < count; index++) {
        if (!strcmp(words[index], "--"))
            return execv(words[index + 1], words + index + 1);
        printf("%s=%d\n", words[index], step(words[index]));
    }
    return 0;
}
