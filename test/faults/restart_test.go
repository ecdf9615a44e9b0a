package faults

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

// The newcomer has the dead rank's number, root and key. Rank 0 never met the
// old process, so only the job's table can tell the two apart.
func TestRestartedRankIsNotTheOldOne(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		j := newJob(t, link, 2)
		old, r := j.spawn(t, "idle"), j.open(t)[0]
		old.line(t)
		old.signal(t, syscall.SIGKILL)
		require.Error(t, old.Wait())

		newcomer := j.spawn(t, "intrude", fmt.Sprint("IBEX_START_TIMEOUT=", slowed(50*time.Millisecond)))
		require.Contains(t, newcomer.line(t), "the job did not form")
		for _, r := range []rank{r, j.open(t)[0]} {
			requireBlames(t, errorOf(r.Recv(patient(t), nil, session.AnySource, session.AnyTag)), 1)
			requireBlames(t, r.SendSync(patient(t), nil, 1, 0), 1)
		}
	})
}

// intrude prints what comes of sending to rank 0, and stays alive.
func intrude(ctx context.Context) error {
	fmt.Println(inWorld(func(ctx context.Context, r rank) error { return r.Send(ctx, nil, 0, 0) })(ctx))
	return idle(ctx, rank{})
}

const addressVariable, serviceKey = "IBEX_TEST_ADDRESS", "the key of the service"

func TestRestartedServiceIsANewPeer(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		j, address, ctx := newJob(t, link, 1), freeAddress(t), patient(t)
		client := j.open(t)[0].session
		start := func() (child, *session.Comm) {
			server := j.spawn(t, "serve", addressVariable+"="+address)
			server.line(t)
			return server, must(client.Dial(ctx, address, serviceKey, nil))(t)
		}
		server, old := start()
		require.NoError(t, swap(ctx, old, 0, large, 1))
		server.signal(t, syscall.SIGKILL)
		require.Error(t, server.Wait())

		_, fresh := start()
		must(fresh.Probe(ctx, 0, 0))(t)
		requireBlames(t, errorOf(old.Recv(ctx, make([]byte, large), session.AnySource, session.AnyTag)), 0)
		requireBlames(t, old.SendSync(ctx, nil, 0, 0), 0)
		require.NoError(t, swap(ctx, fresh, 0, large, 1))
	})
}

func serve(ctx context.Context) error {
	s, err := session.Init(ctx, session.Options{})
	if err != nil {
		return err
	}
	listener, err := s.Listen(ctx, os.Getenv(addressVariable), serviceKey)
	if err != nil {
		return err
	}
	fmt.Println()
	comm, err := listener.Accept(ctx, nil)
	if err != nil {
		return err
	}
	if err := swap(ctx, comm, 1, large, 1); err != nil {
		return err
	}
	return idle(ctx, rank{})
}
