package pair

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync"

	"github.com/ibex-rdma/ibex/internal/mesh/channel"
	"github.com/ibex-rdma/ibex/link"
)

// SocketFunc implements link.Handshake.Socket. The end that accepted issues a
// ticket, and the end that dialled presents it on a second connection to the
// same listener, so no other port has to be open.
type SocketFunc func(context.Context, link.Handshake) (*os.File, error)

// Redial is the SocketFunc of the end that dialled. present makes a TCP channel,
// shows the ticket, and returns once the peer's Redeem has sent its Answer.
func Redial(present func(ctx context.Context, ticket string) (*channel.Channel, error)) SocketFunc {
	return func(ctx context.Context, h link.Handshake) (*os.File, error) {
		ticket, err := h.Swap(ctx, link.Endpoint{})
		if err != nil {
			return nil, err
		}
		ch, err := present(ctx, string(ticket.Data))
		if err != nil {
			return nil, err
		}
		if _, err := h.Swap(ctx, link.Endpoint{}); err != nil {
			ch.Close()
			return nil, err
		}
		return ch.Detach()
	}
}

// Tickets are those that one listener has issued. The zero value is ready.
type Tickets struct {
	mu     sync.Mutex
	issued map[string]*channel.Channel // nil until redeemed
}

// Await is the SocketFunc of the end that accepted.
func (t *Tickets) Await(ctx context.Context, h link.Handshake) (*os.File, error) {
	ticket := t.issue()
	_, err := h.Swap(ctx, link.Endpoint{Data: []byte(ticket)})
	if err == nil {
		_, err = h.Swap(ctx, link.Endpoint{}) // the peer swaps again once it has its Answer
	}
	ch := t.withdraw(ticket)
	switch {
	case err != nil:
		if ch != nil {
			ch.Close()
		}
		return nil, err
	case ch == nil:
		return nil, errors.New("the peer did not present its ticket")
	}
	return ch.Detach()
}

func (t *Tickets) issue() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.issued == nil {
		t.issued = map[string]*channel.Channel{}
	}
	ticket := rand.Text()
	t.issued[ticket] = nil
	return ticket
}

func (t *Tickets) withdraw(ticket string) *channel.Channel {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer delete(t.issued, ticket)
	return t.issued[ticket]
}

// Redeem takes over a channel on which a ticket was presented.
func (t *Tickets) Redeem(ticket string, ch *channel.Channel) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if earlier, ok := t.issued[ticket]; !ok || earlier != nil {
		ch.Refuse(errors.New("the peer no longer awaits this socket"))
		return
	}
	t.issued[ticket] = ch
	_ = ch.Post(channel.Message{Kind: channel.Answer}) // a failure shows at the other end
}
