package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ibex-rdma/ibex/internal/collective"
	"github.com/ibex-rdma/ibex/internal/memcheck"
)

// Window is a region on each member of a communicator, which all of them reach
// by rank and offset. Its accesses follow the rules of [Comm.Get], and need no
// epoch or lock. It has a communicator of its own, and so outlives its parent.
type Window struct {
	comm      *Comm
	buf       []byte
	allocated bool
	region    *Region
	keys      []Key

	flushing chan struct{} // holds a token while a Flush has taken started
	mu       sync.Mutex
	started  []Request
}

// NewWindow is a collective that makes a window of each member's buf, with every
// kind of access. Sizes may differ, and may be zero. It takes hints as
// [Comm.DupWithInfo] does.
func (c *Comm) NewWindow(ctx context.Context, buf []byte, info Info) (*Window, error) {
	return c.newWindow(ctx, &Window{buf: buf}, nil, info)
}

// AllocWindow is NewWindow with size bytes from [Session.Alloc], which the
// window's Free releases.
func (c *Comm) AllocWindow(ctx context.Context, size int, info Info) (*Window, error) {
	buf, err := c.session.Alloc(size)
	return c.newWindow(ctx, &Window{buf: buf, allocated: true}, err, info)
}

// newWindow takes part even after a failure here, so that the others hear of it.
func (c *Comm) newWindow(ctx context.Context, w *Window, failure error, info Info) (_ *Window, err error) {
	s := c.session
	if w.comm, err = c.Dup(context.WithoutCancel(ctx)); err != nil {
		return nil, errors.Join(err, w.close(s))
	}
	if failure = cmp.Or(failure, w.comm.SetInfo(info), w.comm.checkMemory(w.buf, memcheck.Write)); failure == nil {
		w.region, failure = s.Expose(w.buf, AccessRead|AccessWrite|AccessAtomic)
	}
	if failure == nil {
		failure = w.gatherKeys(ctx)
	} else {
		_ = w.comm.runCollective(ctx, &collective.Call{Name: collective.Allgather, Invalid: failure})
	}
	if failure != nil {
		return nil, errors.Join(failure, w.close(s))
	}
	w.flushing = make(chan struct{}, 1)
	return w, nil
}

func (w *Window) gatherKeys(ctx context.Context) error {
	mine, sizes := w.region.Key().key.Append(nil), make([]int, w.Size())
	if err := w.comm.Allgather(ctx, []int{len(mine)}, sizes); err != nil {
		return err
	}
	total := 0
	for _, size := range sizes {
		total += size
	}
	all := make([]byte, total)
	if err := w.comm.Allgatherv(ctx, mine, all, sizes); err != nil {
		return err
	}
	w.keys = make([]Key, len(sizes))
	for rank, size := range sizes {
		if err := w.keys[rank].UnmarshalBinary(all[:size]); err != nil {
			return err
		}
		all = all[size:]
	}
	return nil
}

// close lets go of whatever the window has come to hold.
func (w *Window) close(s *Session) (err error) {
	if w.comm != nil {
		w.comm.Free()
	}
	if w.region != nil {
		err = w.region.Close()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.allocated {
		w.allocated, err = false, errors.Join(err, s.Release(w.buf))
	}
	return err
}

// Rank returns this process's rank, which is that in the parent communicator.
func (w *Window) Rank() int { return w.comm.Rank() }

// Size returns the number of members.
func (w *Window) Size() int { return w.comm.Size() }

// Bytes returns this process's part of the window.
func (w *Window) Bytes() []byte { return w.buf }

// Key returns the key of a rank's part, for batches and requests through any
// communicator. It is empty for a rank that is no member.
func (w *Window) Key(rank int) Key {
	if rank < 0 || rank >= len(w.keys) {
		return Key{}
	}
	return w.keys[rank]
}

// SetInfo is [Comm.SetInfo] for the window.
func (w *Window) SetInfo(info Info) error { return w.comm.SetInfo(info) }

// Info is [Comm.Info] for the window.
func (w *Window) Info() Info { return w.comm.Info() }

// Get is [Comm.Get] from a rank's part.
func (w *Window) Get(ctx context.Context, buf []byte, rank, offset int) error {
	return w.comm.Get(ctx, rank, w.Key(rank), Block{Buf: buf, Offset: offset})
}

// Put is [Comm.Put] to a rank's part.
func (w *Window) Put(ctx context.Context, buf []byte, rank, offset int) error {
	return w.comm.Put(ctx, rank, w.Key(rank), Block{Buf: buf, Offset: offset})
}

// FetchAndAdd is [Comm.FetchAndAdd] on a rank's part.
func (w *Window) FetchAndAdd(ctx context.Context, rank, offset int, delta int64) (old int64, err error) {
	return w.comm.FetchAndAdd(ctx, rank, w.Key(rank), offset, delta)
}

// CompareAndSwap is [Comm.CompareAndSwap] on a rank's part.
func (w *Window) CompareAndSwap(ctx context.Context, rank, offset int, expected, value int64) (old int64, err error) {
	return w.comm.CompareAndSwap(ctx, rank, w.Key(rank), offset, expected, value)
}

// StartGet starts a Get that the next Flush, Fence or Free completes. Until then buf is in use.
func (w *Window) StartGet(buf []byte, rank, offset int) error {
	return w.keep(w.comm.Iget(rank, w.Key(rank), Block{Buf: buf, Offset: offset}))
}

// StartPut starts a Put that the next Flush, Fence or Free completes. Until then buf is in use.
func (w *Window) StartPut(buf []byte, rank, offset int) error {
	return w.keep(w.comm.Iput(rank, w.Key(rank), Block{Buf: buf, Offset: offset}))
}

func (w *Window) keep(r Request, err error) error {
	if err == nil {
		w.putBack([]Request{r})
	}
	return err
}

func (w *Window) putBack(reqs []Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.started = append(w.started, reqs...)
}

func (w *Window) takeStarted() (reqs []Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	reqs, w.started = w.started, nil
	return reqs
}

// Flush completes what this process has started on the window, and returns the
// failures. It is local. If ctx ends first, all of that is left for the next
// Flush, and its buffers stay in use.
func (w *Window) Flush(ctx context.Context) error {
	select {
	case w.flushing <- struct{}{}:
		defer func() { <-w.flushing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	reqs := w.takeStarted()
	err := WaitAll(ctx, reqs, nil)
	w.putBack(slices.DeleteFunc(reqs, func(r Request) bool { return r == Request{} }))
	if err != nil {
		return fmt.Errorf("ibex: Flush: %w", err)
	}
	return nil
}

// Fence is a collective Flush: when it returns, every access that any member
// started before its own Fence has ended. Each member hears of its own failures.
func (w *Window) Fence(ctx context.Context) error {
	return errors.Join(w.Flush(ctx), w.comm.Barrier(ctx))
}

// Free is a collective that waits for all members' accesses, and then closes the
// window. Whatever it returns, this process's part is closed to peers and the
// buffers of what it had started are free. A window that is not freed is closed
// by its session's teardown.
func (w *Window) Free(ctx context.Context) error {
	err := errors.Join(w.Flush(ctx), w.comm.Disconnect(ctx))
	left := w.takeStarted()
	for _, r := range left {
		err = errors.Join(err, r.Cancel())
	}
	return errors.Join(err, WaitAll(context.WithoutCancel(ctx), left, nil), w.close(w.comm.session))
}
