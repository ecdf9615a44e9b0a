package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/session"
)

// answerSelf returns the answering side of a pair whose leader is the test.
func answerSelf(t *testing.T) *pair {
	s, err := session.Init(t.Context(), session.Options{Link: "shm"})
	require.NoError(t, err)
	t.Cleanup(func() { s.Abort(nil) })
	world, err := s.World(t.Context())
	require.NoError(t, err)
	p, err := newPair(t.Context(), world, make([]byte, minPool))
	require.NoError(t, err)
	p.peer, p.leads = 0, false
	return p
}

func sendStamp(t *testing.T, p *pair, tag, stamp int) {
	buf := make([]byte, stampSize)
	setStamp(buf, stamp)
	_, err := p.comm.Isend(buf, 0, tag)
	require.NoError(t, err)
}

func TestAWrongStampIsCaught(t *testing.T) {
	const wrong = 999
	for name, c := range map[string]struct {
		prepare       func(*pair, int) loop
		arg, messages int
		tagged        bool // each message has a tag of its own
		want          int  // the right stamp of the last message
	}{
		"lat":     {(*pair).latency, 8, 1, false, 0},
		"threads": {(*pair).goroutines, 1, 1, true, 0},
		"stream":  {(*pair).stream, 8, 256, false, 255},
		"testany": {func(p *pair, size int) loop { return p.streamFrom(0, 0, size, testAny) }, 8, 256, false, 255},
		"probe":   {(*pair).probing, 8, 1, false, 0},
		"bibw":    {(*pair).exchange, 8, 256, false, 255},
		"match":   {(*pair).match, 5, 5, true, 4},
	} {
		t.Run(name, func(t *testing.T) {
			round := func(last int) error {
				p := answerSelf(t)
				for i := range c.messages {
					tag, stamp := 0, i
					if c.tagged {
						tag = i
					}
					if i == c.messages-1 {
						stamp = last
					}
					sendStamp(t, p, tag, stamp)
				}
				return c.prepare(p, c.arg)(t.Context(), 1)
			}
			assert.NoError(t, round(c.want))
			assert.Equal(t, &stampError{wrong, c.want}, round(wrong))
		})
	}
}

func TestAnEchoIsNoAnswer(t *testing.T) {
	p := answerSelf(t)
	p.leads = true
	assert.Equal(t, &stampError{1, -1}, p.latency(8)(t.Context(), 2))
}
