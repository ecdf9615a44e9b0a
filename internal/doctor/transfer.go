package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"

	"github.com/ibex-rdma/ibex/internal/launch"
	"github.com/ibex-rdma/ibex/session"
)

// The two messages go eagerly and by rendezvous on every link.
const smallMessage, largeMessage = 64, 1 << 20

// verdict is the one line that a rank prints.
type verdict struct {
	Path  string
	Error string
}

// checkTransfer runs a job of two processes that may use only one link, and on
// rc only one port. The ranks inherit every other setting.
func (o Options) checkTransfer(ctx context.Context, link, port string) Finding {
	subject := strings.TrimSpace(link + " " + port)
	path, err := within(ctx, o.Timeout, func(ctx context.Context) (string, error) {
		return o.runJob(ctx, "IBEX_LINK="+link, "IBEX_DEVICE="+port, "IBEX_LOG=off")
	})
	if err != nil {
		return fault(Transfer, subject, err, "remove the cause that is named, or leave "+link+" out of IBEX_LINK")
	}
	return Finding{OK, Transfer, subject, fmt.Sprintf("%d and %d bytes arrived intact each way (%s)", smallMessage, largeMessage, path), ""}
}

func (o Options) runJob(ctx context.Context, env ...string) (path string, err error) {
	var stdout, stderr bytes.Buffer
	err = launch.Run(ctx, launch.Spec{Ranks: 2, Command: o.RankCommand, Env: env, Stdout: &stdout, Stderr: &stderr})
	verdicts := 0
	for line := range bytes.Lines(stdout.Bytes()) {
		var v verdict
		if json.Unmarshal(line, &v) != nil {
			continue // a provider's chatter
		}
		if v.Error != "" { // the first is the cause, and the other rank's may only echo it
			return "", errors.New(v.Error)
		}
		path, verdicts = v.Path, verdicts+1
	}
	if err == nil && verdicts != 2 {
		err = errors.New("a rank ended without a verdict")
	}
	if lastWords, _, _ := strings.Cut(stderr.String(), "\n"); err != nil && lastWords != "" {
		err = fmt.Errorf("%w: %s", err, lastWords)
	}
	return path, err
}

// RunRank is one end of a transfer check. It tells the doctor the outcome on out.
func RunRank(ctx context.Context, out io.Writer) error {
	path, err := exchange(ctx)
	v := verdict{Path: path}
	if err != nil {
		v.Error = err.Error()
	}
	return errors.Join(err, json.NewEncoder(out).Encode(v))
}

// exchange leaves a session that has failed to end with the process, so that the
// peer complains only after the cause has been printed.
func exchange(ctx context.Context) (path string, err error) {
	s, err := session.Init(ctx, session.Options{})
	if err != nil {
		return "", err
	}
	world, err := s.World(ctx)
	if err != nil {
		return "", err
	}
	peer := 1 - world.Rank()
	route, err := world.Route(ctx, peer)
	if err != nil {
		return "", err
	}
	for _, size := range []int{smallMessage, largeMessage} {
		in := make([]byte, size)
		send, err := world.Isend(message(world.Rank(), size), peer, 0)
		if err != nil {
			return "", err
		}
		if _, err := world.Recv(ctx, in, peer, 0); err != nil {
			return "", err
		}
		if _, err := send.Wait(ctx); err != nil {
			return "", err
		}
		if !bytes.Equal(in, message(peer, size)) {
			return "", fmt.Errorf("a message of %d bytes arrived damaged", size)
		}
	}
	return route.Path, s.Finalize(ctx)
}

func message(sender, size int) []byte {
	buf := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(sender)}).Read(buf) // never fails
	return buf
}
