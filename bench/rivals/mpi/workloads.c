/* The work of "ib_bench workloads", through MPI:  workloads SECONDS NAME:ARG...
 *
 * Windows, stamps, checks and batches must stay the same as in package bench,
 * or the comparison means nothing. */
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ARENA_BYTES = 64 << 20, BATCHES = 5, TAG_ACK = 30000 };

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

static int64_t *buffer(long index, long bytes) { return (int64_t *)(job.arena + index * bytes); }

static void put(void *buf, long bytes, int tag) { MPI_Send(buf, bytes, MPI_BYTE, job.partner, tag, MPI_COMM_WORLD); }

static void get(void *buf, long bytes, int tag) {
  MPI_Recv(buf, bytes, MPI_BYTE, job.partner, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* The leader starts a stamped send, and its partner the receive. */
static void begin(int64_t *buf, long bytes, int tag, int64_t stamp, MPI_Request *request) {
  if (job.leads) {
    *buf = stamp;
    MPI_Isend(buf, bytes, MPI_BYTE, job.partner, tag, MPI_COMM_WORLD, request);
  } else {
    MPI_Irecv(buf, bytes, MPI_BYTE, job.partner, tag, MPI_COMM_WORLD, request);
  }
}

static void land(MPI_Request *requests, long count, long bytes, long round) {
  MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
  for (long i = 0; i < count; i++) verify(*buffer(i, bytes), round + i);
}

static void ack(void) { (job.leads ? get : put)(NULL, 0, TAG_ACK); }

static void bounce(int64_t *buf, long bytes, int tag, long rounds) {
  for (long round = 0; round < rounds; round++) {
    if (job.leads) {
      *buf = round;
      put(buf, bytes, tag);
      get(buf, bytes, tag);
      verify(*buf, -round);
    } else {
      get(buf, bytes, tag);
      verify(*buf, round);
      *buf = -round;
      put(buf, bytes, tag);
    }
  }
}

static void latency_loop(long bytes, long rounds) { bounce(buffer(0, 0), bytes, 0, rounds); }

static long in_flight(long bytes) { return bytes > 1 << 20 ? 4 : bytes > 4096 ? 16 : 256; }

static void stream_loop(long bytes, long rounds) {
  long count = in_flight(bytes);
  MPI_Request requests[count];
  for (long round = 0; round < rounds; round++) {
    for (long i = 0; i < count; i++) begin(buffer(i, bytes), bytes, 0, round + i, &requests[i]);
    land(requests, count, bytes, round);
    ack();
  }
}

static void match_loop(long count, long rounds) {
  MPI_Request *requests = calloc(count, sizeof *requests);
  for (long round = 0; round < rounds; round++) {
    if (job.leads) ack();
    for (long i = 0; i < count; i++) {
      long tag = job.leads ? count - 1 - i : i;
      begin(buffer(tag, 8), 8, tag, round + tag, &requests[tag]);
    }
    if (!job.leads) ack();
    land(requests, count, 8, round);
  }
  free(requests);
}

struct player {
  pthread_t thread;
  int tag;
  long rounds;
};

static void *play(void *arg) {
  struct player *p = arg;
  int64_t word;
  bounce(&word, sizeof word, p->tag, p->rounds);
  return NULL;
}

static void threads_loop(long count, long rounds) {
  struct player players[count];
  for (int i = 0; i < count; i++) {
    players[i] = (struct player){.tag = i, .rounds = rounds};
    pthread_create(&players[i].thread, NULL, play, &players[i]);
  }
  for (int i = 0; i < count; i++) pthread_join(players[i].thread, NULL);
}

static void allreduce_loop(long bytes, long rounds) {
  double *terms = (double *)buffer(0, bytes), *sums = (double *)buffer(1, bytes);
  for (long round = 0; round < rounds; round++) {
    *terms = (double)round;
    MPI_Allreduce(terms, sums, bytes / sizeof *terms, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    verify((int64_t)*sums, round * job.size);
  }
}

static double time_batch(loop_fn *loop, long arg, long rounds) {
  MPI_Barrier(MPI_COMM_WORLD);
  double began = read_clock(CLOCK_MONOTONIC);
  loop(arg, rounds);
  return slowest(read_clock(CLOCK_MONOTONIC) - began);
}

/* The median time of a round, over batches that fill job.seconds together. */
static double time_round(loop_fn *loop, long arg) {
  long rounds = 1;
  time_batch(loop, arg, rounds);
  while (time_batch(loop, arg, rounds) * BATCHES < job.seconds) rounds *= 2;
  double sorted[BATCHES];
  for (int n = 0; n < BATCHES; n++) {
    double took = time_batch(loop, arg, rounds);
    int at = n;
    for (; at > 0 && sorted[at - 1] > took; at--) sorted[at] = sorted[at - 1];
    sorted[at] = took;
  }
  return sorted[BATCHES / 2] / (double)rounds;
}

static double latency(long bytes) { return time_round(latency_loop, bytes) * 1e6 / 2; }
static double rate(long bytes) { return in_flight(bytes) / time_round(stream_loop, bytes) / 1e3; }
static double bandwidth(long bytes) { return rate(bytes) * bytes / 1e3; }
static double match(long count) { return count / time_round(match_loop, count) / 1e3; }
static double threads(long count) { return 2 * count / time_round(threads_loop, count) / 1e3; }
static double allreduce(long bytes) { return time_round(allreduce_loop, bytes) * 1e6; }

static double overlap(long bytes) {
  MPI_Request request;
  latency_loop(bytes, 2);
  MPI_Barrier(MPI_COMM_WORLD);
  if (job.leads) pause_for(0.005);
  begin(buffer(0, 0), bytes, 0, 0, &request);
  pause_for(job.seconds);
  double began = read_clock(CLOCK_MONOTONIC);
  land(&request, 1, bytes, 0);
  return slowest(read_clock(CLOCK_MONOTONIC) - began) * 1e6;
}

static double idle(long milliseconds) {
  MPI_Barrier(MPI_COMM_WORLD);
  double began = read_clock(CLOCK_PROCESS_CPUTIME_ID), span = milliseconds / 1e3;
  if (!job.leads) pause_for(span);
  ack();
  return (read_clock(CLOCK_PROCESS_CPUTIME_ID) - began) / span * 100;
}

static const struct {
  const char *prefix, *unit;
  double (*measure)(long);
} workloads[] = {
    {"lat:", "us", latency},         {"rate:", "kmsg/s", rate},       {"bw:", "MB/s", bandwidth},
    {"match:", "kmsg/s", match},     {"threads:", "kmsg/s", threads}, {"allreduce:", "us", allreduce},
    {"overlap:", "us", overlap},     {"idle:", "%cpu", idle},
};

static void run(const char *spec) {
  for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++) {
    size_t length = strlen(workloads[i].prefix);
    if (strncmp(spec, workloads[i].prefix, length) != 0) continue;
    double value = workloads[i].measure(atol(spec + length));
    if (job.rank == 0) printf("%s %.4g %s\n", spec, value, workloads[i].unit);
    fflush(stdout);
    return;
  }
  die("no such workload", spec);
}

int main(int argc, char **argv) {
  /* MPI is spared its locks unless a workload needs them. */
  int wanted = MPI_THREAD_SINGLE, given;
  for (int i = 2; i < argc; i++)
    if (strstr(argv[i], "threads:")) wanted = MPI_THREAD_MULTIPLE;
  MPI_Init_thread(&argc, &argv, wanted, &given);
  if (argc < 3) die("usage", "workloads SECONDS NAME:ARG...");
  if (given < wanted) die("this MPI lacks", "MPI_THREAD_MULTIPLE");

  MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &job.size);
  job.partner = job.rank ^ 1;
  job.leads = job.rank % 2 == 0;
  job.seconds = atof(argv[1]);
  job.arena = aligned_alloc(4096, ARENA_BYTES);
  memset(job.arena, 1, ARENA_BYTES);
  for (int i = 2; i < argc; i++) run(argv[i]);
  return MPI_Finalize();
}
