package session_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net"
	"sync"
	"time"

	"github.com/ibex-rdma/ibex/session"
)

// check stands for a program's handling of errors.
func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// onRanks stands for a launcher. It runs a job with a goroutine for each rank.
func onRanks(size int, program func(ctx context.Context, s *session.Session, world *session.Comm)) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	check(free.Close())
	key := rand.Text()
	var ranks sync.WaitGroup
	for rank := range size {
		ranks.Go(func() {
			s, err := session.Init(ctx, session.Options{Rank: rank, Size: size, Root: free.Addr().String(), JobKey: key})
			check(err)
			world, err := s.World(ctx)
			check(err)
			program(ctx, s, world)
			check(s.Finalize(ctx))
		})
	}
	ranks.Wait()
}

func ExampleWaitAll() {
	onRanks(2, func(ctx context.Context, _ *session.Session, world *session.Comm) {
		const tag = 7
		peer, in, out := 1-world.Rank(), make([]byte, 64), fmt.Append(nil, "from rank ", world.Rank())

		recv, err := world.Irecv(in, peer, tag)
		check(err)
		send, err := world.Isend(out, peer, tag)
		check(err)
		// Both advance while the program does other work.
		statuses := make([]session.Status, 2)
		check(session.WaitAll(ctx, []session.Request{recv, send}, statuses))
		fmt.Printf("%s\n", in[:statuses[0].Bytes])
	})
	// Unordered output:
	// from rank 0
	// from rank 1
}

func ExampleComm_Split() {
	onRanks(3, func(ctx context.Context, _ *session.Session, world *session.Comm) {
		half, err := world.Split(ctx, world.Rank()%2, world.Rank()) // the even ranks, and the odd
		check(err)
		defer half.Free()
		fmt.Println(world.Rank(), "is", half.Rank(), "of", half.Size())
	})
	// Unordered output:
	// 0 is 0 of 2
	// 1 is 0 of 1
	// 2 is 1 of 2
}

func ExampleAllreduce() {
	onRanks(2, func(ctx context.Context, _ *session.Session, world *session.Comm) {
		mass, energy := 1.5, float64(world.Rank())

		sums := []float64{mass, energy}
		check(world.Allreduce(ctx, sums, sums, session.Sum)) // in place
		fmt.Println(sums)
	})
	// Output:
	// [3 1]
	// [3 1]
}

func ExampleBytes() {
	onRanks(2, func(ctx context.Context, _ *session.Session, world *session.Comm) {
		const tag = 0

		type Particle struct{ X, Y float32 }
		if world.Rank() == 0 {
			check(world.Send(ctx, session.Bytes([]Particle{{1, 2}, {3, 4}}), 1, tag))
		} else {
			buf := make([]Particle, 100)
			status, err := world.Recv(ctx, session.Bytes(buf), 0, tag)
			check(err)
			fmt.Println(buf[:session.Count[Particle](status)])
		}
	})
	// Output: [{1 2} {3 4}]
}

func ExampleSession_Alloc() {
	onRanks(1, func(_ context.Context, s *session.Session, _ *session.Comm) {
		memory, err := s.Alloc(1 << 20)
		check(err)
		floats, err := session.View[float64](memory)
		check(err)
		fmt.Println(len(floats))
	})
	// Output: 131072
}

func ExampleSession_Expose() {
	onRanks(2, func(ctx context.Context, s *session.Session, comm *session.Comm) {
		const owner, reader, tag = 0, 1, 0

		if comm.Rank() == owner {
			region, err := s.Expose([]byte("near and far"), session.AccessRead) // or with AccessWrite and AccessAtomic
			check(err)
			defer region.Close()
			data, err := region.Key().MarshalBinary()
			check(err)
			check(comm.Send(ctx, data, reader, tag)) // or any other way
		} else {
			data := make([]byte, 4096)
			status, err := comm.Recv(ctx, data, owner, tag)
			check(err)
			var key session.Key
			check(key.UnmarshalBinary(data[:status.Bytes]))
			a, b := make([]byte, 4), make([]byte, 3)
			check(comm.Get(ctx, owner, key, session.Block{Buf: a, Offset: 0}, session.Block{Buf: b, Offset: 9}))
			fmt.Printf("%s %s\n", a, b)
		}
		check(comm.Barrier(ctx)) // the region stays open until it has been read
	})
	// Output: near far
}

func ExampleComm_AllocWindow() {
	onRanks(2, func(ctx context.Context, _ *session.Session, comm *session.Comm) {
		edge, right := fmt.Append(nil, "edge ", comm.Rank()), (comm.Rank()+1)%comm.Size()

		w, err := comm.AllocWindow(ctx, len(edge), nil) // or NewWindow(ctx, buf, info); sizes may differ
		check(err)
		check(w.StartPut(edge, right, 0))
		check(w.Fence(ctx))
		fmt.Printf("rank %d has %s\n", comm.Rank(), w.Bytes()) // the left neighbour's edge
		check(w.Free(ctx))
	})
	// Unordered output:
	// rank 0 has edge 1
	// rank 1 has edge 0
}

func ExamplePeerError() {
	onRanks(3, func(ctx context.Context, s *session.Session, world *session.Comm) {
		if world.Rank() == 2 {
			return
		}
		_, err := world.Recv(ctx, nil, 2, 0)
		if lost, ok := errors.AsType[*session.PeerError](err); ok {
			living, err := world.Group().Exclude(lost.Rank)
			check(err)
			comm, err := s.NewComm(ctx, living, "after the first loss", nil)
			check(err)
			check(comm.Barrier(ctx))
			fmt.Println(comm.Size(), "carry on without rank", lost.Rank)
		}
	})
	// Output:
	// 2 carry on without rank 2
	// 2 carry on without rank 2
}

func ExampleSession_Listen() {
	onRanks(1, func(ctx context.Context, server *session.Session, _ *session.Comm) {
		key := rand.Text()

		listener, err := server.Listen(ctx, "127.0.0.1:0", key)
		check(err)
		defer listener.Close()
		address := listener.Addr().String()

		var clients sync.WaitGroup
		defer clients.Wait()
		clients.Go(func() {
			onRanks(1, func(ctx context.Context, client *session.Session, _ *session.Comm) {
				toServer, err := client.Dial(ctx, address, key, nil) // in another process
				check(err)
				check(toServer.Send(ctx, []byte("hello"), 0, 0))
			})
		})

		toClient, err := listener.Accept(ctx, nil)
		check(err)
		buf := make([]byte, 64)
		status, err := toClient.Recv(ctx, buf, 1, session.AnyTag)
		check(err)
		fmt.Printf("%s\n", buf[:status.Bytes])
	})
	// Output: hello
}
