/* The loops between the two ranks of a pair. */

static void put(void *buf, long bytes, int tag) { MPI_Send(buf, bytes, MPI_BYTE, job.partner, tag, MPI_COMM_WORLD); }

static void get(void *buf, long bytes, int tag) {
  MPI_Recv(buf, bytes, MPI_BYTE, job.partner, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* The leader starts a stamped send, and its partner the receive. */
static void begin(stamp_t *buf, long bytes, int tag, int64_t stamp, MPI_Request *request) {
  if (job.leads) {
    *buf = stamp;
    MPI_Isend(buf, bytes, MPI_BYTE, job.partner, tag, MPI_COMM_WORLD, request);
  } else {
    MPI_Irecv(buf, bytes, MPI_BYTE, job.partner, tag, MPI_COMM_WORLD, request);
  }
}

static void verify_all(long first, long count, long bytes, long round) {
  for (long i = 0; i < count; i++) verify(*buffer(first + i, bytes), round + i);
}

static void wait_all(int n, MPI_Request *r) { MPI_Waitall(n, r, MPI_STATUSES_IGNORE); }

static void land(MPI_Request *requests, long count, long bytes, long round) {
  wait_all(count, requests);
  verify_all(0, count, bytes, round);
}

static void ack(void) { (job.leads ? get : put)(NULL, 0, TAG_ACK); }

typedef void move_fn(void *buf, long bytes, int tag);

static inline void rally(move_fn *out, move_fn *in, stamp_t *buf, long bytes, int tag, long rounds) {
  for (long round = 0; round < rounds; round++) {
    if (job.leads) {
      *buf = round;
      out(buf, bytes, tag);
      in(buf, bytes, tag);
      verify(*buf, -round);
    } else {
      in(buf, bytes, tag);
      verify(*buf, round);
      *buf = -round;
      out(buf, bytes, tag);
    }
  }
}

static void bounce(stamp_t *buf, long bytes, int tag, long rounds) { rally(put, get, buf, bytes, tag, rounds); }

static void latency_loop(long bytes, long rounds) { bounce(buffer(0, 0), bytes, 0, rounds); }

static void empty_loop(long unused, long rounds) {
  for (long i = job.leads; i < 2 * rounds + job.leads; i++) (i % 2 ? put : get)(NULL, 0, 0);
}

static void put_sync(void *buf, long bytes, int tag) { MPI_Ssend(buf, bytes, MPI_BYTE, job.partner, tag, MPI_COMM_WORLD); }

static void put_fresh(void *buf, long bytes, int tag) {
  void *copy = memcpy(malloc(bytes), buf, bytes);
  put(copy, bytes, tag);
  free(copy);
}

static void get_probed(void *buf, long bytes, int tag) {
  MPI_Probe(job.partner, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  get(buf, bytes, tag);
}

static void ssend_loop(long bytes, long rounds) { rally(put_sync, get, buffer(0, 0), bytes, 0, rounds); }
static void fresh_loop(long bytes, long rounds) { rally(put_fresh, get, buffer(0, 0), bytes, 0, rounds); }
static void probe_loop(long bytes, long rounds) { rally(put, get_probed, buffer(0, 0), bytes, 0, rounds); }

static long in_flight(long bytes) { return bytes > 1 << 20 ? 4 : bytes > 4096 ? 16 : MAX_WINDOW; }

static inline void stream(void complete(int, MPI_Request *), int wild, long bytes, long rounds) {
  long count = in_flight(bytes);
  MPI_Request requests[count];
  for (long round = 0; round < rounds; round++) {
    for (long i = 0; i < count; i++) {
      if (wild && !job.leads) MPI_Irecv(buffer(i, bytes), bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[i]);
      else begin(buffer(i, bytes), bytes, 0, round + i, &requests[i]);
    }
    complete(count, requests);
    verify_all(0, count, bytes, round);
    ack();
  }
}

static void stream_loop(long bytes, long rounds) { stream(wait_all, 0, bytes, rounds); }
static void wildcard_loop(long bytes, long rounds) { stream(wait_all, 1, bytes, rounds); }

/* COMPLETED_BY defines a stream in which a statement completes the n requests r. */
#define COMPLETED_BY(name, statement) \
  static void name##_each(int n, MPI_Request *r) { \
    int done __attribute__((unused)) = 0, at[MAX_WINDOW] __attribute__((unused)); \
    statement; \
  } \
  static void name##_loop(long bytes, long rounds) { stream(name##_each, 0, bytes, rounds); }

COMPLETED_BY(wait, while (n--) MPI_Wait(r++, MPI_STATUS_IGNORE))
COMPLETED_BY(waitany, while (done++ < n) MPI_Waitany(n, r, at, MPI_STATUS_IGNORE))
COMPLETED_BY(waitsome, while (done != MPI_UNDEFINED) MPI_Waitsome(n, r, &done, at, MPI_STATUSES_IGNORE))
COMPLETED_BY(test, for (int i = 0; i < n; i += !!done) MPI_Test(&r[i], &done, MPI_STATUS_IGNORE))
COMPLETED_BY(peek, for (int i = 0; i < n; i += !!done) MPI_Request_get_status(r[i], &done, MPI_STATUS_IGNORE); wait_all(n, r))
COMPLETED_BY(testall, while (!done) MPI_Testall(n, r, &done, MPI_STATUSES_IGNORE))
COMPLETED_BY(testany, for (int i = 0; i < n; i += !!done) MPI_Testany(n, r, at, &done, MPI_STATUS_IGNORE))
COMPLETED_BY(testsome, while (done != MPI_UNDEFINED) MPI_Testsome(n, r, &done, at, MPI_STATUSES_IGNORE))

static MPI_Request prepared[MAX_WINDOW];

static void persistent_loop(long bytes, long rounds) {
  long count = in_flight(bytes);
  for (long round = 0; round < rounds; round++) {
    for (long i = 0; job.leads && i < count; i++) *buffer(i, bytes) = round + i;
    MPI_Startall(count, prepared);
    land(prepared, count, bytes, round);
    ack();
  }
}

/* The leader sends with falling tags, and its partner receives with rising ones. */
static void begin_crossed(MPI_Request *requests, long count, long round) {
  for (long i = 0; i < count; i++) {
    long tag = job.leads ? count - 1 - i : i;
    begin(buffer(tag, 8), 8, tag, round + tag, &requests[tag]);
  }
}

static void match_loop(long count, long rounds) {
  MPI_Request *requests = calloc(count, sizeof *requests);
  for (long round = 0; round < rounds; round++) {
    if (job.leads) ack();
    begin_crossed(requests, count, round);
    if (!job.leads) ack();
    land(requests, count, 8, round);
  }
  free(requests);
}

static void unexpected_loop(long count, long rounds) {
  MPI_Request *requests = calloc(count, sizeof *requests);
  for (long round = 0; round < rounds; round++) {
    if (!job.leads) get(NULL, 0, count);
    begin_crossed(requests, count, round);
    if (job.leads) put(NULL, 0, count);
    land(requests, count, 8, round);
    ack();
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
  stamp_t word;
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
