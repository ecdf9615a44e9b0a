// Libraries shows two libraries in one process, each with a session of its own.
// They use the same tag and wildcard receives without seeing each other's
// messages, start in any order, and end in different ways.
//
//	ibex run -n 2 -- libraries
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"golang.org/x/sync/errgroup"

	"github.com/ibex-rdma/ibex/session"
)

func main() {
	libraries, ctx := errgroup.WithContext(context.Background())
	libraries.Go(func() error { return solver(ctx) })
	libraries.Go(func() error { return telemetry(ctx) })
	if err := libraries.Wait(); err != nil {
		log.Fatal(err)
	}
}

// solver ends eagerly: when Finalize returns, its messages have arrived.
func solver(ctx context.Context) error {
	s, err := session.Init(ctx, session.Options{Name: "solver"})
	if err != nil {
		return err
	}
	return errors.Join(passAlong(ctx, s, "solver"), s.Finalize(ctx))
}

// telemetry ends lazily, and could get on with other work before it asks how that went.
func telemetry(ctx context.Context) error {
	s, err := session.Init(ctx, session.Options{Name: "telemetry"})
	if err != nil {
		return err
	}
	err = passAlong(ctx, s, "telemetry")
	s.Free()
	<-s.Done()
	return errors.Join(err, s.Err())
}

// passAlong sends word to the next rank, and expects the same from the one before.
func passAlong(ctx context.Context, s *session.Session, word string) error {
	world, err := s.World(ctx)
	if err != nil {
		return err
	}
	buf := make([]byte, 16)
	next := (world.Rank() + 1) % world.Size()
	status, err := world.SendRecv(ctx, []byte(word), next, 0, buf, session.AnySource, session.AnyTag)
	if err != nil {
		return err
	}
	if got := string(buf[:status.Bytes]); got != word {
		return fmt.Errorf("%s received %q", word, got)
	}
	fmt.Printf("rank %d: %s heard from rank %d\n", world.Rank(), word, status.Source)
	return nil
}
