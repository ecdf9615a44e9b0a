package pair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/ibex-rdma/ibex/internal/mesh/channel"
	"github.com/ibex-rdma/ibex/link"
)

// MaxEndpoint is the size limit of an endpoint's data. It keeps a Swap within
// the socket's buffer, so that neither end blocks in sending.
const MaxEndpoint = 16 << 10

// maxAhead is how many of the peer's endpoints may wait for our Swaps.
const maxAhead = 8

var errPeerDone = errors.New("the peer has stopped connecting this link")

// A trial is the link.Handshake of one link's Connect. Each end sends any number
// of endpoints and then exactly one verdict, which keeps the two in step.
type trial struct {
	End
	endpoints chan channel.Message // closed once the fields below are set
	verdict   string               // why the peer failed; empty if it did not
	broken    error                // why no verdict came
}

// try returns a connection that both ends made, or else why not. An error means
// that the channel is no longer usable.
func (e End) try(ctx context.Context, l link.Link) (conn link.Conn, failure string, err error) {
	t := &trial{End: e, endpoints: make(chan channel.Message, maxAhead)}
	listening, stopListening := context.WithCancel(ctx)
	defer stopListening()
	connecting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		defer close(t.endpoints)
		// A link may be waiting for a packet that now will never come.
		if t.broken = t.listen(listening); t.broken != nil || t.verdict != "" {
			giveUp(errPeerDone)
		}
	}()

	conn, ours := l.Connect(connecting, t)
	verdict := ""
	if ours != nil {
		verdict = cmp.Or(channel.Clip(ours.Error()), "failed")
	}
	// Once ctx has ended, the peer must hear its cause and not the link's echo of it.
	if err = context.Cause(ctx); err == nil {
		err = e.Channel.SendValue(channel.Verdict, verdict)
	}
	if err != nil {
		stopListening()
	}
	for unread := range t.endpoints {
		unread.Discard()
	}

	err = cmp.Or(err, t.broken)
	if ours == nil {
		if err == nil && t.verdict == "" {
			return conn, "", nil
		}
		e.cut(conn)
	}
	return nil, blame(ours, t.verdict), err
}

// blame merges the two ends' failures, leaving out one that only echoes the other.
func blame(ours error, theirs string) string {
	switch {
	case ours != nil && (theirs == "" || theirs == ours.Error()):
		return ours.Error()
	case ours == nil || echoes(ours.Error()):
		return "at the peer: " + theirs
	case echoes(theirs):
		return ours.Error()
	}
	return fmt.Sprintf("%v, and at the peer: %s", ours, theirs)
}

func echoes(failure string) bool {
	return strings.HasSuffix(failure, errPeerDone.Error()) || strings.HasSuffix(failure, context.Canceled.Error())
}

// listen gathers the peer's endpoints until its verdict.
func (t *trial) listen(ctx context.Context) error {
	for {
		m, err := t.Channel.Recv(ctx, channel.MaxBody)
		if err != nil {
			return err
		}
		if m.Kind != channel.Swap {
			return m.Decode(channel.Verdict, &t.verdict)
		}
		select {
		case t.endpoints <- m:
		default:
			m.Discard()
			return fmt.Errorf("%w: endpoints out of step", channel.ErrMalformed)
		}
	}
}

func (t *trial) Swap(ctx context.Context, mine link.Endpoint) (link.Endpoint, error) {
	if len(mine.Data) > MaxEndpoint {
		return link.Endpoint{}, fmt.Errorf("an endpoint of %d bytes is over the limit of %d", len(mine.Data), MaxEndpoint)
	}
	if err := t.Channel.Send(channel.Message{Kind: channel.Swap, Body: mine.Data, Files: mine.Files}); err != nil {
		return link.Endpoint{}, err
	}
	select {
	case m, ok := <-t.endpoints:
		if !ok {
			return link.Endpoint{}, errPeerDone
		}
		return link.Endpoint{Data: m.Body, Files: m.Files}, nil
	case <-ctx.Done():
		return link.Endpoint{}, context.Cause(ctx)
	}
}

func (t *trial) Leader() bool { return t.End.Leader }

func (t *trial) PassesFiles() bool { return t.Channel.PassesFiles() }

func (t *trial) Addrs() (local, remote netip.Addr) { return t.Channel.Addrs() }

func (t *trial) Socket(ctx context.Context) (*os.File, error) { return t.End.Socket(ctx, t) }
