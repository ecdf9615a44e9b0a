package session_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

// roles are what the test binary can do as rank 1 of a test's job.
var roles = map[string]func(context.Context, rank) error{
	// obey does as the tag of each message from rank 0 says.
	"obey": func(ctx context.Context, r rank) error {
		buf := make([]byte, large)
		for {
			status, err := r.Recv(ctx, buf, 0, session.AnyTag)
			if err != nil {
				return err
			}
			switch status.Tag {
			case tagEcho:
				err = r.Send(ctx, buf[:status.Bytes], 0, tagEcho)
			case tagOffer:
				_, err = r.Isend(pattern(large, 1), 0, tagOffer)
				err = errors.Join(err, r.Send(ctx, nil, 0, tagEcho))
			case tagDisconnect:
				err = r.Disconnect(ctx)
				time.Sleep(time.Hour)
			case tagExit:
				return nil
			case tagFreeAndExit:
				r.session.Free()
				return nil
			}
			if err != nil {
				return err
			}
		}
	},
	"report": reportToParent,
	"abort": func(_ context.Context, r rank) error {
		r.session.Abort(errors.New("bad input"))
		return nil
	},
}

const (
	tagEcho = iota
	tagOffer
	tagDisconnect
	tagExit
	tagFreeAndExit
)

func TestMain(m *testing.M) {
	role := roles[os.Getenv("IBEX_TEST_ROLE")]
	if role == nil {
		os.Exit(m.Run())
	}
	if err := play(role); err != nil && !errors.As(err, new(*session.PeerError)) {
		fmt.Fprintln(os.Stderr, "child:", err)
		os.Exit(1)
	}
}

func play(role func(context.Context, rank) error) error {
	ctx := context.Background()
	s, err := session.Init(ctx, session.Options{})
	if err != nil {
		return err
	}
	comm, err := s.World(ctx)
	if err != nil {
		return err
	}
	return role(ctx, rank{comm, s})
}

// child is rank 1, in a process of its own.
type child struct{ *exec.Cmd }

func (j *job) spawn(t *testing.T, role string) child {
	cmd := exec.Command(must(os.Executable())(t))
	cmd.Env = append(os.Environ(), "IBEX_TEST_ROLE="+role, "IBEX_RANK=1", "IBEX_SIZE="+strconv.Itoa(j.Size),
		"IBEX_ROOT="+j.Root, "IBEX_JOB_KEY="+j.JobKey, "IBEX_LINK="+j.Link, "GORACE=atexit_sleep_ms=0")
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return child{cmd}
}

func (c child) stop(t *testing.T) {
	require.NoError(t, c.Process.Signal(syscall.SIGSTOP))
	must(syscall.Wait4(c.Process.Pid, nil, syscall.WUNTRACED, nil))(t)
}

func (c child) resume(t *testing.T) { require.NoError(t, c.Process.Signal(syscall.SIGCONT)) }

func echo(t *testing.T, r rank, size, seed int) {
	in := make([]byte, size)
	must(r.SendRecv(testContext(t), pattern(size, seed), 1, tagEcho, in, 1, tagEcho))(t)
	requirePattern(t, in, seed)
}

func eachChild(t *testing.T, test func(t *testing.T, ctx context.Context, r rank, peer child)) {
	eachLink(t, func(t *testing.T, link string) {
		j := newJob(t, link, 2)
		j.Linger, j.Grace = 300*time.Millisecond, 300*time.Millisecond
		peer := j.spawn(t, "obey")
		r := world(t, j.init(t, 0))
		echo(t, r, 8, 0)
		test(t, testContext(t), r, peer)
	})
}

// solicitOffer has the child start a large send, whose offer has arrived on return.
func solicitOffer(t *testing.T, r rank) {
	must(r.SendRecv(testContext(t), nil, 1, tagOffer, nil, 1, tagEcho))(t)
}

func TestPeerThatDiesWithWorkPending(t *testing.T) {
	for name, die := range map[string]func(context.Context, rank, child) error{
		"exit": func(ctx context.Context, r rank, _ child) error { return r.Send(ctx, nil, 1, tagExit) },
		"kill": func(_ context.Context, _ rank, peer child) error { return peer.Process.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			eachChild(t, func(t *testing.T, ctx context.Context, r rank, peer child) {
				require.NoError(t, r.Send(ctx, pattern(8, 1), 1, tagEcho))
				solicited := must(r.Isend(nil, 1, tagOffer))(t)
				must(solicited.Wait(ctx))(t)
				must(r.Probe(ctx, 1, tagOffer))(t)
				waiting := must(r.Irecv(nil, 1, 99))(t)
				require.NoError(t, die(ctx, r, peer))

				err := errorOf(waiting.Wait(ctx))
				requirePeerError(t, err, 1)
				assert.NotErrorIs(t, err, session.ErrPeerClosed)
				in := make([]byte, large)
				must(r.Recv(ctx, in, 1, tagEcho))(t) // it had arrived
				requirePattern(t, in[:8], 1)
				requirePeerError(t, errorOf(r.Recv(ctx, in, 1, tagOffer)), 1)
				requirePeerError(t, r.session.Finalize(ctx), 1)
			})
		})
	}
}

func TestPeerThatFreesAndExitsAtOnce(t *testing.T) {
	eachChild(t, func(t *testing.T, ctx context.Context, r rank, peer child) {
		require.NoError(t, r.Send(ctx, nil, 1, tagFreeAndExit))
		require.NoError(t, peer.Wait())
		require.ErrorIs(t, errorOf(r.Recv(ctx, nil, 1, 0)), session.ErrPeerClosed)
		require.NoError(t, r.session.Finalize(ctx))
	})
}

func TestPeerThatAbortsAndExitsAtOnce(t *testing.T) {
	eachLink(t, func(t *testing.T, link string) {
		j := newJob(t, link, 2)
		peer := j.spawn(t, "abort")
		r := world(t, j.init(t, 0))
		require.NoError(t, peer.Wait())
		assert.ErrorContains(t, errorOf(r.Recv(testContext(t), nil, 1, 0)), "bad input")
	})
}

func TestStoppedPeerHoldsUpNeitherFreeNorFinalize(t *testing.T) {
	t.Run("Free", func(t *testing.T) {
		eachChild(t, func(t *testing.T, _ context.Context, r rank, peer child) {
			peer.stop(t)
			r.session.Free()
			err := awaitDone(t, r.session)
			require.ErrorIs(t, err, session.ErrLinger)
			requirePeerError(t, err, 1)
		})
	})
	t.Run("Finalize", func(t *testing.T) {
		eachChild(t, func(t *testing.T, _ context.Context, r rank, peer child) {
			peer.stop(t)
			err := r.session.Finalize(soon(t))
			require.ErrorIs(t, err, context.DeadlineExceeded)
			requirePeerError(t, err, 1)
		})
	})
}

func TestTeardownAfterDisconnectNeedsNoPeer(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *session.Session) error{
		"Finalize": func(t *testing.T, s *session.Session) error { return s.Finalize(testContext(t)) },
		"Free": func(t *testing.T, s *session.Session) error {
			s.Free()
			return awaitDone(t, s)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachChild(t, func(t *testing.T, ctx context.Context, r rank, peer child) {
				require.NoError(t, r.Send(ctx, nil, 1, tagDisconnect))
				require.NoError(t, r.Disconnect(ctx))
				peer.stop(t)
				require.NoError(t, end(t, r.session))
			})
		})
	}
}

func TestSendToAStoppedPeerIsNeverDelivered(t *testing.T) {
	eachChild(t, func(t *testing.T, _ context.Context, r rank, peer child) {
		peer.stop(t)
		out := pattern(large, 1)
		require.ErrorIs(t, r.Send(soon(t), out, 1, tagEcho), context.DeadlineExceeded)
		clear(out)
		peer.resume(t)
		echo(t, r, large, 2)
	})
}

func TestReceiveFromAStoppedPeerTakesItsBufferBack(t *testing.T) {
	eachChild(t, func(t *testing.T, _ context.Context, r rank, peer child) {
		solicitOffer(t, r)
		peer.stop(t)
		in := make([]byte, large)
		err := errorOf(r.Recv(soon(t), in, 1, tagOffer))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		requirePeerError(t, err, 1)

		fill(in, 2)
		peer.resume(t)
		require.NoError(t, peer.Wait())
		requirePattern(t, in, 2)
	})
}
