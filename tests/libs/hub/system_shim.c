/* Preloaded into the program, to play another system. Waits are written to SHIM_WAITS and take no time. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int is_set(const char* name, const char* value) {
  const char* set = getenv(name);
  return set != NULL && strcmp(set, value) == 0;
}

static int refuse(int code) {
  errno = code;
  return -1;
}

int nanosleep(const struct timespec* duration, struct timespec* left) {
  (void)left;
  FILE* waits = fopen(getenv("SHIM_WAITS"), "a");
  if (waits == NULL) abort();
  fprintf(waits, "%ld\n", (long)duration->tv_sec);
  return fclose(waits);
}

/* A container's first process has the id 1, and outlives a signal that it does not handle. */
pid_t getpid(void) { return is_set("SHIM_PROCESS", "first") ? 1 : (pid_t)syscall(SYS_getpid); }

int raise(int number) {
  if (is_set("SHIM_PROCESS", "first")) return 0;
  return (int)syscall(SYS_tgkill, syscall(SYS_getpid), syscall(SYS_gettid), number);
}

int flock(int descriptor, int operation) {
  if (is_set("SHIM_LOCKS", "none")) return refuse(ENOSYS);
  if (is_set("SHIM_LOCKS", "node-local")) return 0;
  return (int)syscall(SYS_flock, descriptor, operation);
}

int symlink(const char* target, const char* path) {
  const char* folder = getenv("SHIM_NO_LINKS_IN");
  if (folder != NULL && strncmp(path, folder, strlen(folder)) == 0) return refuse(EPERM);
  return symlinkat(target, AT_FDCWD, path);
}
