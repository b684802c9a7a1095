/* Steps the wall clock of the processes that preload this, by what the file $TEST_CLOCK holds.

   That is two 64-bit numbers of seconds: the step, and the real time at which the file was made.
   Files that are newer than that show their times stepped too, as they would on such a host. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const int64_t unstepped[2];
static const volatile int64_t *setting = unstepped;

#define REAL(name) static __typeof__(name) *real; if (!real) real = dlsym(RTLD_NEXT, #name)

__attribute__((constructor)) static void map_the_setting(void) {
  const char *path = getenv("TEST_CLOCK");
  int file = path ? open(path, O_RDONLY) : -1;
  if (file < 0) return;
  void *mapped = mmap(NULL, sizeof unstepped, PROT_READ, MAP_SHARED, file, 0);
  if (mapped != MAP_FAILED) setting = mapped;
  close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  REAL(clock_gettime);
  int failed = real(clock, now);
  if (!failed && clock == CLOCK_REALTIME) now->tv_sec += setting[0];
  return failed;
}

static int stepped(int failed, struct stat64 *status) {
  if (!failed && status->st_mtim.tv_sec >= setting[1]) status->st_mtim.tv_sec += setting[0];
  return failed;
}

int stat64(const char *path, struct stat64 *status) {
  REAL(stat64);
  return stepped(real(path, status), status);
}

int lstat64(const char *path, struct stat64 *status) {
  REAL(lstat64);
  return stepped(real(path, status), status);
}

int fstat64(int file, struct stat64 *status) {
  REAL(fstat64);
  return stepped(real(file, status), status);
}
