package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ibex-rdma/ibex/session"
)

// victimVariable makes the test binary a process that calls the address in it,
// and talks until it is killed.
const victimVariable = "IBEX_TEST_VICTIM"

func TestMain(m *testing.M) {
	if address := os.Getenv(victimVariable); address != "" {
		fmt.Fprintln(os.Stderr, "victim:", playVictim(context.Background(), address))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func playVictim(ctx context.Context, address string) error {
	key := os.Getenv("IBEX_JOB_KEY")
	for _, name := range []string{"IBEX_RANK", "IBEX_SIZE", "IBEX_ROOT", "IBEX_JOB_KEY"} {
		os.Unsetenv(name) // it is no member of its parent's job
	}
	s, err := session.Init(ctx, session.Options{Link: "rc"})
	if err != nil {
		return err
	}
	fmt.Println()
	comm, err := s.Dial(ctx, address, key, nil)
	if err != nil {
		return err
	}
	return talk(ctx, comm, sync.OnceFunc(func() { fmt.Println() }))
}

// talk exchanges messages with a caller, or as one, until that fails. It calls
// each after every exchange.
func talk(ctx context.Context, comm *session.Comm, each func()) error {
	seed := []uint64{rand.Uint64()}
	err := comm.Bcast(ctx, seed, 0)
	for c := converse(comm, seed[0]); err == nil; {
		err = c.exchange(ctx)
		each()
	}
	return err
}

// A victim prints an empty line at each of these stages.
type stage int

const (
	dialing stage = iota + 1
	talking
)

// killCallers starts one caller of the other host after another, and kills each
// at a random time after a stage. Time alone would not do: on a slow machine,
// every caller would die in its handshake.
func (h *host) killCallers(ctx context.Context, end time.Time) error {
	for n := 0; time.Now().Before(end); n++ {
		if err := h.killCaller(ctx, [...]stage{talking, dialing}[n%2], rand.N(125*time.Millisecond<<rand.N(5))); err != nil {
			return err
		}
		tally.kills.Add(1)
	}
	return nil
}

func (h *host) killCaller(ctx context.Context, after stage, life time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Env, cmd.Stderr = append(os.Environ(), victimVariable+"="+address(1-h.number)), os.Stderr
	progress, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	if _, err := io.ReadFull(progress, make([]byte, after)); err != nil {
		return fmt.Errorf("a caller did not reach stage %d: %w", after, cmd.Wait())
	}
	time.Sleep(life)
	_ = cmd.Process.Kill()
	if err := cmd.Wait(); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		return fmt.Errorf("a caller ended before it was killed: %w", err)
	}
	return nil
}

// serveCallers talks to each caller until it dies. It runs until ctx ends.
func (h *host) serveCallers(ctx context.Context) error {
	for {
		comm, err := h.callers.Accept(ctx, nil)
		if errors.Is(err, context.Canceled) {
			return nil
		} else if err != nil {
			return err
		}
		err = talk(ctx, comm, func() {})
		comm.Free()
		if lost, ok := errors.AsType[*session.PeerError](err); ok && lost.Rank == 1 {
			tally.deaths.Add(1)
		} else if !errors.Is(err, context.Canceled) {
			return fmt.Errorf("with a caller: %w", err)
		}
	}
}
