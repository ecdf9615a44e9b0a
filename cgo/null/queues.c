#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>

#include "queues.h"

// From verbs.h.
enum { WR_WRITE, WR_WRITE_IMM, WR_SEND, WR_SEND_IMM, WR_READ };
enum { WC_SEND, WC_WRITE, WC_READ, WC_RECV = 128, WC_RECV_WRITE_IMM };
enum { SUCCESS, FLUSHED = 5, INVALID_REQUEST = 9, RETRY_EXCEEDED = 12, RNR_EXCEEDED };
enum { SIGNALED = 2, WITH_IMM = 2 };

// One lock guards everything. A real provider also takes one in each call.
static char locked;
static struct counts counts;

static void lock(void) { while (__atomic_test_and_set(&locked, __ATOMIC_ACQUIRE)) continue; }
static void enter(void) { lock(); counts.crossings++; }
static int leave(int result) { __atomic_clear(&locked, __ATOMIC_RELEASE); return result; }

static void complete(struct qp *qp, struct wc wc) {
	struct cq *cq = qp->cq;
	wc.qpn = qp->number;
	cq->entries[cq->ring.tail++ & cq->ring.mask] = wc;
	if (cq->armed) {
		cq->armed = 0;
		counts.events++;
		eventfd_write(cq->fd, 1);
	}
}

// execute returns the request's status.
static uint32_t execute(struct qp *qp, struct send_wr *wr) {
	struct qp *peer = qp->peer;
	if (qp->stopped) return FLUSHED;
	if (!peer || peer->stopped) return RETRY_EXCEEDED;

	uint32_t op = wr->opcode, bytes = 0;
	int sends = op == WR_SEND || op == WR_SEND_IMM;
	struct receive *receive = NULL;
	if (sends || op == WR_WRITE_IMM) {
		struct srq *srq = peer->srq;
		if (!srq || srq->ring.head == srq->ring.tail) return RNR_EXCEEDED;
		receive = &srq->posted[srq->ring.head++ & srq->ring.mask];
	}
	char *remote = sends ? receive->room.addr : wr->remote;
	for (struct sge *s = wr->sges; s < wr->sges + wr->count; bytes += s++->length) {
		if (sends && bytes + s->length > receive->room.length) return INVALID_REQUEST;
		if (op == WR_READ) memcpy(s->addr, remote + bytes, s->length);
		else memcpy(remote + bytes, s->addr, s->length);
	}
	if (receive)
		complete(peer, (struct wc){.id = receive->id, .opcode = sends ? WC_RECV : WC_RECV_WRITE_IMM,
			.bytes = bytes, .imm = wr->imm, .flags = op == WR_SEND ? 0 : WITH_IMM});
	return SUCCESS;
}

int null_post_send(struct qp *qp, struct send_wr *wr, struct send_wr **refused) {
	static const uint32_t completes_as[] = {WC_WRITE, WC_WRITE, WC_SEND, WC_SEND, WC_READ};
	for (enter(); wr && wr->opcode <= WR_READ; wr = wr->next, counts.sends++) {
		uint32_t status = execute(qp, wr);
		qp->stopped |= status != SUCCESS;
		if (status != SUCCESS || wr->flags & SIGNALED)
			complete(qp, (struct wc){.id = wr->id, .status = status, .opcode = completes_as[wr->opcode]});
	}
	*refused = wr;
	return leave(wr ? EINVAL : 0);
}

int null_post_srq_recv(struct srq *srq, struct recv_wr *wr) {
	for (enter(); wr; wr = wr->next, counts.receives++)
		srq->posted[srq->ring.tail++ & srq->ring.mask] = (struct receive){wr->id, wr->count ? *wr->sges : (struct sge){0}};
	return leave(0);
}

int null_poll_cq(struct cq *cq, int room, struct wc *out) {
	int taken = 0;
	for (enter(); taken < room && cq->ring.head != cq->ring.tail; taken++)
		out[taken] = cq->entries[cq->ring.head++ & cq->ring.mask];
	return leave(taken);
}

int null_req_notify_cq(struct cq *cq) {
	enter();
	cq->armed = 1;
	return leave(0);
}

void null_aim(struct qp *qp, struct qp *peer, int stopped) {
	lock();
	qp->peer = peer;
	qp->stopped = stopped;
	leave(0);
}

struct counts null_counts(void) {
	lock();
	struct counts now = counts;
	leave(0);
	return now;
}

void null_exercise(long messages) {
	char out[8] = {0}, in[8];
	struct receive posted;
	struct wc entry, polled;
	struct srq srq = {.posted = &posted};
	struct cq cq = {.entries = &entry};
	struct qp qp = {.cq = &cq, .srq = &srq, .peer = &qp};
	struct recv_wr recv = {.sges = &(struct sge){in, sizeof in}, .count = 1};
	struct send_wr send = {.sges = &(struct sge){out, sizeof out}, .count = 1, .opcode = WR_SEND_IMM}, *refused;
	while (messages-- > 0) {
		null_post_srq_recv(&srq, &recv);
		null_post_send(&qp, &send, &refused);
		null_poll_cq(&cq, 1, &polled);
	}
}
