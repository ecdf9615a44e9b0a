/* What every workload uses. These headers are parts of workloads.c. */

enum { ARENA_BYTES = 64 << 20, BATCHES = 5, TAG_ACK = 30000, MAX_WINDOW = 256, FIRST_STAMP = 7 };

/* A buffer of an odd size leaves the next one's stamp unaligned. */
typedef int64_t stamp_t __attribute__((aligned(1)));

typedef void loop_fn(long arg, long rounds);

static struct {
  int rank, size, partner, leads;
  double seconds;
  char *arena;
} job;

static void die(const char *why, const char *what) {
  fprintf(stderr, "workloads: %s: %s\n", why, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void verify(int64_t seen, int64_t due) {
  if (seen != due) die("wrong data", "a stamp differs");
}

static double read_clock(clockid_t id) {
  struct timespec ts;
  clock_gettime(id, &ts);
  return (double)ts.tv_sec + (double)ts.tv_nsec / 1e9;
}

static void pause_for(double seconds) {
  time_t whole = (time_t)seconds;
  struct timespec ts = {whole, (long)((seconds - (double)whole) * 1e9)};
  nanosleep(&ts, NULL);
}

static double slowest(double mine) {
  double most;
  MPI_Allreduce(&mine, &most, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return most;
}

static stamp_t *buffer(long index, long bytes) { return (stamp_t *)(job.arena + index * bytes); }
