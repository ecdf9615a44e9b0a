// Ring has each rank of a job greet the next. It runs alone, under
// "ibex run -n 4", or under a cluster's launcher.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/ibex-rdma/ibex/session"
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

	me, size := world.Rank(), world.Size()
	greeting, buf := fmt.Appendf(nil, "hello from rank %d", me), make([]byte, 64)
	status, err := world.SendRecv(ctx, greeting, (me+1)%size, 0, buf, session.AnySource, session.AnyTag)
	if err != nil {
		return err
	}
	fmt.Printf("rank %d of %d got %q\n", me, size, buf[:status.Bytes])
	return s.Finalize(ctx) // everything sent has arrived, or the error says why not
}
