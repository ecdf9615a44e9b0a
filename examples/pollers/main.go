// Pollers is a server whose goroutines all poll one persistent receive. Exactly
// one of them sees each completion, copies the job out and restarts the receive,
// with no lock of the program's. Rank 0 serves; the other ranks are its clients.
//
//	ibex run -n 3 -- pollers
package main

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ibex-rdma/ibex/session"
)

const (
	workers        = 8
	asksEachClient = 15
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	s, err := session.Init(ctx, session.Options{})
	if err != nil {
		return err
	}
	defer s.Free()
	world, err := s.World(ctx)
	if err != nil {
		return err
	}
	if world.Rank() == 0 {
		err = serve(ctx, world)
	} else {
		err = ask(ctx, world)
	}
	if err != nil {
		return err
	}
	return s.Finalize(ctx)
}

// serve answers each number with its square.
func serve(ctx context.Context, world *session.Comm) error {
	inbox := make([]byte, 1)
	recv, err := world.RecvInit(inbox, session.AnySource, session.AnyTag)
	if err != nil {
		return err
	}
	if err := recv.Start(); err != nil {
		return err
	}
	total := int64(asksEachClient * (world.Size() - 1))
	var taken atomic.Int64
	pool, ctx := errgroup.WithContext(ctx)
	for range workers {
		pool.Go(func() error {
			for ; taken.Load() < total && ctx.Err() == nil; runtime.Gosched() {
				status, _, err := recv.Test()
				if err != nil {
					return err
				}
				if status == session.EmptyStatus() { // nothing yet, or another worker has it
					continue
				}
				n := inbox[0]
				if taken.Add(1) < total {
					if err := recv.Start(); err != nil {
						return err
					}
				}
				if err := world.Send(ctx, []byte{n * n}, status.Source, status.Tag); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := pool.Wait(); err != nil {
		return err
	}
	fmt.Printf("%d workers answered %d requests\n", workers, taken.Load())
	return nil
}

func ask(ctx context.Context, world *session.Comm) error {
	answer := make([]byte, 1)
	for n := range asksEachClient {
		if _, err := world.SendRecv(ctx, []byte{byte(n)}, 0, n, answer, 0, n); err != nil {
			return err
		}
		if int(answer[0]) != n*n {
			return fmt.Errorf("the server says that %d squared is %d", n, answer[0])
		}
	}
	return nil
}
