/* The loops on remote memory. */

/* Only leaders access the window. Each access is flushed, since ibex's have ended when they return. */
static MPI_Win window;
static int64_t counter;

static void expect(long bytes, int64_t stamp) {
  *buffer(0, 0) = ~stamp;
  MPI_Get(job.arena, bytes, MPI_BYTE, job.partner, 0, bytes, MPI_BYTE, window);
  MPI_Win_flush(job.partner, window);
  verify(*buffer(0, 0), stamp);
}

static void get_loop(long bytes, long rounds) {
  while (job.leads && rounds--) expect(bytes, FIRST_STAMP);
}

static void put_loop(long bytes, long rounds) {
  if (!job.leads) return;
  for (long round = 0; round < rounds; round++) {
    *buffer(0, 0) = round;
    MPI_Put(job.arena, bytes, MPI_BYTE, job.partner, 0, bytes, MPI_BYTE, window);
    MPI_Win_flush(job.partner, window);
  }
  expect(8, rounds - 1);
}

static void count_up(int swap, long rounds) {
  for (; job.leads && rounds--; counter++) {
    int64_t one = 1, next = counter + 1, old;
    if (swap) MPI_Compare_and_swap(&next, &counter, &old, MPI_INT64_T, job.partner, 0, window);
    else MPI_Fetch_and_op(&one, &old, MPI_INT64_T, job.partner, 0, MPI_SUM, window);
    MPI_Win_flush(job.partner, window);
    verify(old, counter);
  }
}

static void fetchadd_loop(long unused, long rounds) { count_up(0, rounds); }
static void cas_loop(long unused, long rounds) { count_up(1, rounds); }
