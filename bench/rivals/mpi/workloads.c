/* The work of "ib_bench workloads", through MPI:  workloads SECONDS NAME:ARG...
 *
 * Windows, stamps, checks and batches must stay the same as in package bench,
 * or the comparison means nothing. */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

#include "job.h"

#include "messages.h"

#include "collectives.h"
#include "remote.h"

static double time_batch(loop_fn *loop, long arg, long rounds) {
  MPI_Barrier(MPI_COMM_WORLD);
  double began = read_clock(CLOCK_MONOTONIC);
  loop(arg, rounds);
  return slowest(read_clock(CLOCK_MONOTONIC) - began);
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static double median(double *values, long count) {
  qsort(values, count, sizeof *values, ascending);
  return values[count / 2];
}

/* The median time of a round, over batches that fill job.seconds together. */
static double time_round(loop_fn *loop, long arg) {
  long rounds = 1;
  time_batch(loop, arg, rounds);
  while (time_batch(loop, arg, rounds) * BATCHES < job.seconds) rounds *= 2;
  double took[BATCHES];
  for (int n = 0; n < BATCHES; n++) took[n] = time_batch(loop, arg, rounds);
  return median(took, BATCHES) / (double)rounds;
}

/* Each of these makes a figure of a loop. */

static double per_call(loop_fn *loop, long arg) { return time_round(loop, arg) * 1e6; }
static double one_way(loop_fn *loop, long arg) { return per_call(loop, arg) / 2; }
static double rate(loop_fn *loop, long bytes) { return in_flight(bytes) / time_round(loop, bytes) / 1e3; }
static double bandwidth(loop_fn *loop, long bytes) { return rate(loop, bytes) * bytes / 1e3; }
static double count_rate(loop_fn *loop, long count) { return count / time_round(loop, count) / 1e3; }
static double both_ways(loop_fn *loop, long count) { return 2 * count_rate(loop, count); }

static double persistent(loop_fn *loop, long bytes) {
  for (long i = 0; i < in_flight(bytes); i++) {
    if (job.leads) MPI_Send_init(buffer(i, bytes), bytes, MPI_BYTE, job.partner, 0, MPI_COMM_WORLD, &prepared[i]);
    else MPI_Recv_init(buffer(i, bytes), bytes, MPI_BYTE, job.partner, 0, MPI_COMM_WORLD, &prepared[i]);
  }
  double figure = rate(loop, bytes);
  for (long i = 0; i < in_flight(bytes); i++) MPI_Request_free(&prepared[i]);
  return figure;
}

static double in_window(loop_fn *loop, long bytes) {
  int64_t *part;
  MPI_Win_allocate(bytes + 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &part, &window);
  memset(part, 1, bytes);
  *part = counter = FIRST_STAMP;
  MPI_Win_lock_all(0, window);
  double figure = per_call(loop, bytes);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  return figure;
}

static atomic_int spinners, busy_over;

static void *spin(void *unused) {
  for (spinners++; !busy_over;) continue;
  return NULL;
}

static double busy(loop_fn *loop, long bytes) {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  int count = CPU_COUNT(&cores);
  pthread_t threads[count];
  spinners = busy_over = 0;
  for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, spin, NULL);
  while (spinners < count) sched_yield();
  double figure = one_way(loop, bytes);
  busy_over = 1;
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  return figure;
}

static double wake(loop_fn *loop, long milliseconds) {
  double pause = milliseconds / 1e3;
  long count = job.seconds / pause > BATCHES ? (long)(job.seconds / pause) : BATCHES;
  double trips[count];
  for (long i = 0; i < count; i++) {
    if (job.leads) pause_for(pause);
    double began = read_clock(CLOCK_MONOTONIC);
    loop(8, 1);
    trips[i] = job.leads ? read_clock(CLOCK_MONOTONIC) - began : 0;
  }
  return slowest(median(trips, count)) * 1e6 / 2;
}

static void compute_for(double seconds) {
  for (double end = read_clock(CLOCK_MONOTONIC) + seconds; read_clock(CLOCK_MONOTONIC) < end;) continue;
}

static double overlap(void pass(double), loop_fn *warm_up, long bytes) {
  MPI_Request request;
  warm_up(bytes, 2);
  MPI_Barrier(MPI_COMM_WORLD);
  if (job.leads) pause_for(0.005);
  begin(buffer(0, 0), bytes, 0, 0, &request);
  pass(job.seconds);
  double began = read_clock(CLOCK_MONOTONIC);
  land(&request, 1, bytes, 0);
  return slowest(read_clock(CLOCK_MONOTONIC) - began) * 1e6;
}

static double sleeping(loop_fn *loop, long bytes) { return overlap(pause_for, loop, bytes); }
static double computing(loop_fn *loop, long bytes) { return overlap(compute_for, loop, bytes); }

static double idle(loop_fn *unused, long milliseconds) {
  MPI_Barrier(MPI_COMM_WORLD);
  double began = read_clock(CLOCK_PROCESS_CPUTIME_ID), span = milliseconds / 1e3;
  if (!job.leads) pause_for(span);
  ack();
  return (read_clock(CLOCK_PROCESS_CPUTIME_ID) - began) / span * 100;
}

#define NAMED(name, unit, measure) {#name, unit, measure, name##_loop}

static const struct {
  const char *name, *unit;
  double (*measure)(loop_fn *, long);
  loop_fn *loop;
} workloads[] = {
    {"lat", "us", one_way, latency_loop},      {"busy", "us", busy, latency_loop},
    {"wake", "us", wake, latency_loop},        {"idle", "%cpu", idle, NULL},
    {"overlap", "us", sleeping, latency_loop}, {"computing", "us", computing, latency_loop},
    {"rate", "kmsg/s", rate, stream_loop},     {"bw", "MB/s", bandwidth, stream_loop},
    NAMED(empty, "us", one_way),               NAMED(fresh, "us", one_way),
    NAMED(ssend, "us", one_way),               NAMED(probe, "us", one_way),
    NAMED(match, "kmsg/s", count_rate),        NAMED(unexpected, "kmsg/s", count_rate),
    NAMED(threads, "kmsg/s", both_ways),       NAMED(persistent, "kmsg/s", persistent),
    NAMED(wildcard, "kmsg/s", rate),           NAMED(wait, "kmsg/s", rate),
    NAMED(waitany, "kmsg/s", rate),            NAMED(waitsome, "kmsg/s", rate),
    NAMED(test, "kmsg/s", rate),               NAMED(testall, "kmsg/s", rate),
    NAMED(testany, "kmsg/s", rate),            NAMED(testsome, "kmsg/s", rate),
    NAMED(get, "us", in_window),               NAMED(put, "us", in_window),
    NAMED(fetchadd, "us", in_window),          NAMED(cas, "us", in_window),
    NAMED(allreduce, "us", per_call),          NAMED(reduce, "us", per_call),
    NAMED(reducescatter, "us", per_call),      NAMED(bcast, "us", per_call),
    NAMED(gather, "us", per_call),             NAMED(scatter, "us", per_call),
    NAMED(allgather, "us", per_call),          NAMED(alltoall, "us", per_call),
    NAMED(barrier, "us", per_call),            NAMED(dup, "us", per_call),
    NAMED(split, "us", per_call),              NAMED(iallreduce, "us", per_call),
    NAMED(alltoallv, "us", per_call),          NAMED(peek, "kmsg/s", rate),
};

/* Writes every page that a workload may use, so that none is the kernel's shared page of zeros. */
static void touch(long arg) {
  long bytes = arg * (in_flight(arg) + 2 * job.size);
  memset(job.arena, 1, bytes < ARENA_BYTES ? bytes : ARENA_BYTES);
}

static void run(const char *spec) {
  size_t length = strcspn(spec, ":");
  long arg = spec[length] ? atol(spec + length + 1) : 0;
  for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++) {
    if (strncmp(spec, workloads[i].name, length) != 0 || workloads[i].name[length]) continue;
    touch(arg);
    double value = workloads[i].measure(workloads[i].loop, arg);
    if (job.rank == 0) printf("%s %.4g %s\n", spec, value, workloads[i].unit);
    fflush(stdout);
    return;
  }
  die("no such workload", spec);
}

int main(int argc, char **argv) {
  /* MPI is spared its locks unless a workload needs them. */
  int wanted = MPI_THREAD_SINGLE, given;
  for (int i = 2; i < argc; i++) {
    if (strstr(argv[i], "threads:")) wanted = MPI_THREAD_MULTIPLE;
    if (strstr(argv[i], "busy:") && wanted == MPI_THREAD_SINGLE) wanted = MPI_THREAD_FUNNELED;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL); /* a rank left spinning would spoil every later figure */
  MPI_Init_thread(&argc, &argv, wanted, &given);
  if (argc < 3) die("usage", "workloads SECONDS NAME:ARG...");
  if (given < wanted) die("this MPI lacks", "MPI_THREAD_MULTIPLE");

  MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &job.size);
  job.partner = job.rank ^ 1;
  job.leads = job.rank % 2 == 0;
  job.seconds = atof(argv[1]);
  job.arena = aligned_alloc(4096, ARENA_BYTES);
  for (int i = 2; i < argc; i++) run(argv[i]);
  return MPI_Finalize();
}
