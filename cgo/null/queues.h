#include <stdint.h>

// Each queue starts with room for the libibverbs struct that package cgo sees.
typedef struct { uintptr_t words[8]; } verbs_object;

// These have the layout of their namesakes in verbs.h, as far as they go.
struct sge { char *addr; uint32_t length, lkey; };
struct recv_wr { uint64_t id; struct recv_wr *next; struct sge *sges; int count; };
struct send_wr { uint64_t id; struct send_wr *next; struct sge *sges; int count; uint32_t opcode, flags, imm; char *remote; };
struct wc { uint64_t id; uint32_t status, opcode, vendor, bytes, imm, qpn, source, flags, unused[2]; };

// A ring's size is a power of two.
struct ring { uint32_t head, tail, mask; };
struct receive { uint64_t id; struct sge room; };
struct srq { verbs_object verbs; struct ring ring; struct receive *posted; };
struct cq { verbs_object verbs; struct ring ring; struct wc *entries; int armed, fd; };
struct qp { verbs_object verbs; struct cq *cq; struct srq *srq; struct qp *peer; uint32_t number, stopped; };

struct counts { uint64_t crossings, sends, receives, events; };

int null_post_send(struct qp *, struct send_wr *, struct send_wr **refused);
int null_post_srq_recv(struct srq *, struct recv_wr *);
int null_poll_cq(struct cq *, int room, struct wc *);
int null_req_notify_cq(struct cq *);
void null_aim(struct qp *, struct qp *peer, int stopped);
struct counts null_counts(void);
void null_exercise(long messages);
