/* The loops of all ranks. */

static void barrier_loop(long unused, long rounds) {
  while (rounds--) MPI_Barrier(MPI_COMM_WORLD);
}

static void bcast_loop(long bytes, long rounds) {
  for (long round = 0; round < rounds; round++) {
    *buffer(0, 0) = round + job.rank;
    MPI_Bcast(job.arena, bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
    verify(*buffer(0, 0), round);
  }
}

static long at_root(long blocks) { return job.rank == 0 ? blocks : 0; }

/* MOVES defines a loop of a collective whose i-th output comes from rank i. */
#define MOVES(name, inputs, outputs, call, ...) \
  static void name##_loop(long bytes, long rounds) { \
    for (long round = 0; round < rounds; round++) { \
      for (long i = 0; i < (inputs); i++) *buffer(i, bytes) = round + job.rank; \
      call(job.arena, bytes, MPI_BYTE, buffer(inputs, bytes), bytes, MPI_BYTE, __VA_ARGS__); \
      verify_all(inputs, outputs, bytes, round); \
    } \
  }

static void counted_alltoall(void *in, int count, MPI_Datatype type, void *out, int same, MPI_Datatype alike, MPI_Comm comm) {
  int counts[job.size], starts[job.size];
  for (int i = 0; i < job.size; i++) counts[i] = count, starts[i] = i * count;
  MPI_Alltoallv(in, counts, starts, type, out, counts, starts, type, comm);
}

MOVES(allgather, 1, job.size, MPI_Allgather, MPI_COMM_WORLD)
MOVES(alltoall, job.size, job.size, MPI_Alltoall, MPI_COMM_WORLD)
MOVES(alltoallv, job.size, job.size, counted_alltoall, MPI_COMM_WORLD)
MOVES(gather, 1, at_root(job.size), MPI_Gather, 0, MPI_COMM_WORLD)
MOVES(scatter, at_root(job.size), 1, MPI_Scatter, 0, MPI_COMM_WORLD)

/* SUMS defines a loop of a sum over all ranks. */
#define SUMS(name, inputs, outputs, call, ...) \
  static void name##_loop(long bytes, long rounds) { \
    long block = bytes / sizeof(double); \
    double *terms = (double *)job.arena, *sums = terms + (inputs) * block; \
    for (long round = 0; round < rounds; round++) { \
      for (long i = 0; i < (inputs); i++) terms[i * block] = (double)round; \
      call(terms, sums, block, MPI_DOUBLE, MPI_SUM, __VA_ARGS__); \
      if (outputs) verify((int64_t)*sums, round * job.size); \
    } \
  }

static void started_allreduce(void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  MPI_Request request;
  MPI_Iallreduce(in, out, count, type, op, comm, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

SUMS(iallreduce, 1, 1, started_allreduce, MPI_COMM_WORLD)
SUMS(allreduce, 1, 1, MPI_Allreduce, MPI_COMM_WORLD)
SUMS(reduce, 1, at_root(1), MPI_Reduce, 0, MPI_COMM_WORLD)
SUMS(reducescatter, job.size, 1, MPI_Reduce_scatter_block, MPI_COMM_WORLD)

static void new_comms(int split, long rounds) {
  for (MPI_Comm comm; rounds--; MPI_Comm_free(&comm)) {
    if (split) MPI_Comm_split(MPI_COMM_WORLD, 0, -job.rank, &comm);
    else MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Barrier(comm);
  }
}

static void dup_loop(long unused, long rounds) { new_comms(0, rounds); }
static void split_loop(long unused, long rounds) { new_comms(1, rounds); }
