package faults

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ibex-rdma/ibex/session"
)

// roles are what the test binary can do as a child. A child prints a line when
// it has come to the point that its test waits for.
var roles = map[string]func(context.Context) error{
	"idle":              inWorld(idle),
	"relay small":       inWorld(relay(small)),
	"relay large":       inWorld(relay(large)),
	"sum":               inWorld(sumAll),
	"finalize":          inWorld(finalizeWithAnOffer),
	"swap":              inWorld(swapAndFinalize),
	"intrude":           intrude,
	"serve":             serve,
	"receive, sessions": inEachSession(receiveAndReport),
	"send, sessions":    inEachSession(sendSome),
}

type role func(context.Context, rank) error

func inWorld(play role) func(context.Context) error {
	return func(ctx context.Context) error {
		s, err := session.Init(ctx, session.Options{})
		if err != nil {
			return err
		}
		world, err := s.World(ctx)
		if err != nil {
			return err
		}
		return play(ctx, rank{world, s})
	}
}

func inEachSession(play role) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		for err == nil {
			err = inWorld(play)(ctx)
		}
		return err
	}
}

func idle(context.Context, rank) error {
	fmt.Println()
	time.Sleep(time.Hour)
	return nil
}

// relay sends to rank 0 and receives from rank 1, without end.
func relay(size int) role {
	return func(ctx context.Context, r rank) error {
		failure := make(chan error)
		go func() { failure <- sendAll(ctx, r.Comm, size, 0) }()
		go func() { failure <- receiveAll(ctx, r.Comm, size, 1, sync.OnceFunc(func() { fmt.Println() })) }()
		return <-failure
	}
}

func sumAll(ctx context.Context, r rank) error {
	err := sum(ctx, r.Comm)
	fmt.Println()
	for err == nil {
		err = sum(ctx, r.Comm)
	}
	return err
}

// finalizeWithAnOffer stays in Finalize, since nobody receives its large messages.
func finalizeWithAnOffer(ctx context.Context, r rank) error {
	for peer := range r.Rank() {
		if _, err := r.Isend(make([]byte, large), peer, 1); err != nil {
			return err
		}
	}
	unmatched, err := r.Irecv(nil, 0, 2)
	if err != nil {
		return err
	}
	go func() {
		<-unmatched.Done() // Finalize has cancelled it
		fmt.Println()
	}()
	return r.session.Finalize(ctx)
}
