package rndv

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/wire"
	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/sim"
)

// impostor is a rank with no engine, which sends whatever it is told to.
type impostor struct {
	link.Connection
	node *sim.Node
}

func (*impostor) Frame([]byte)     {}
func (*impostor) Moved(link.Token) {}
func (*impostor) Moving()          {}
func (*impostor) Failed(error)     {}
func (*impostor) Closed()          {}

func (i *impostor) send(frame []byte) {
	if len(frame) > 0 {
		if room := i.Conn.Reserve(min(len(frame), plain.MaxFrame)); room != nil {
			i.Conn.Commit(copy(room, frame))
		}
	}
	time.Sleep(2 * standby)
	for i.node.Poll() {
	}
}

// handle is the first that a table issues for a slot.
func handle(slot uint64) uint64 { return 1<<32 | slot }

// What besiege leaves pending with the impostor, under the names that it has on the wire.
var (
	offeredSend   = handle(0)
	committedSend = handle(1)
	claimedRecv   = handle(2)
	streamingRecv = handle(3)
	honestSend    = handle(2) // with the honest rank, as is the next
	honestRecv    = handle(8)
)

const (
	bulky                          = 4096
	impostorSource, impostorTarget = 0, 1 // keys
)

func record(kind wire.Kind, word uint64, body []byte) []byte {
	return wire.Header{Kind: kind, Word: word}.Append(nil, body)
}

func transferRecord(kind wire.Kind, word uint64, t wire.Transfer) []byte {
	return record(kind, word, t.Append(nil))
}

// besiege sends two frames and then a signal to rank 0, which has operations in
// every phase. Whatever they are, its traffic with rank 1 must go on, and it must
// end cleanly. It returns what ended the connection to the impostor, if anything did.
func besiege(t *testing.T, first, second, signal []byte) (cut error) {
	c := newCluster(t, 0, 3, plain)
	target, honest := c.join(0), c.join(1)
	attached := make(chan link.Connection)
	network := sim.Open(c.Node(2), func(_ PeerID, c link.Connection, _ error) { attached <- c })
	network.Connect(0)
	i := &impostor{<-attached, c.Node(2)}
	i.Conn.Start(i)
	time.Sleep(standby)
	mover := i.Conn.(link.Mover)
	regions := []link.Region{mover.Prepare(large(), link.Source), mover.Prepare(large(), link.Target)}
	require.NoError(t, i.Control.Send(wire.Signal{Kind: wire.Ready}.Marshal()))

	exposed := []Ref{
		target.begin(Send, large(), 2, 0), target.begin(Send, large(), 2, 0),
		target.begin(Recv, large(), 2, 1), target.begin(Recv, large(), 2, 2),
		target.begin(Recv, large(), 2, 3), target.begin(Probe, nil, 2, AnyTag), target.begin(Recv, large(), 2, AnyTag),
	}
	exposeToImpostor(t, target)
	in := large()
	send, recv := target.begin(Send, noise[:bulky], 1, 0), target.begin(Recv, in, 1, 0)
	exposed = append(exposed, accessImpostor(t, target)...)
	i.send(slices.Concat(
		record(wire.Bind, 0, target.name.Append(nil)),
		transferRecord(wire.Claim, committedSend, wire.Transfer{Request: 1, Length: bulky, KeyID: impostorTarget, Access: wire.RemoteAccess}),
		transferRecord(wire.Offer, 1, wire.Transfer{Request: 1, Length: bulky}),
		transferRecord(wire.Offer, 2, wire.Transfer{Request: 2, Length: bulky})))
	i.send(transferRecord(wire.Commit, streamingRecv, wire.Transfer{}))

	i.send(first)
	i.send(second)
	if len(signal) > 0 {
		_ = i.Control.Send(signal[:min(len(signal), link.MaxControl)])
	}
	time.Sleep(settling)
	target.engine.locked(func() { cut = target.engine.peers[2].gone })

	out := large()
	assert.NoError(t, wait(honest.begin(Recv, out, 0, 0)).Err)
	assert.NoError(t, wait(honest.begin(Send, noise[bulky:2*bulky], 0, 0)).Err)
	assert.NoError(t, wait(send).Err)
	assert.NoError(t, wait(recv).Err)
	assert.True(t, bytes.Equal(slices.Concat(out, in), noise[:2*bulky]), "the honest ranks' messages")

	i.Conn.Cut()
	i.node.Poll()
	for _, r := range regions {
		r.Release()
	}
	require.NoError(t, i.Control.Close())
	network.Close(link.ErrPeerClosed)
	_ = i.node.Close()
	_ = i.node.Sleeper().Close()
	for _, r := range exposed {
		wait(r)
	}
	assert.NoError(t, honest.engine.Finalize(t.Context()))
	_ = target.engine.Finalize(t.Context())
	c.CheckReleased()
	return cut
}

var lawfulFrames = map[string][]byte{
	"nothing":     nil,
	"eager":       record(wire.Eager, 3, []byte("hello")),
	"offer":       transferRecord(wire.Offer, 4, wire.Transfer{Request: 3, Length: 1 << 62}),
	"retract":     record(wire.Retract, 1, nil),
	"refuse":      record(wire.Refuse, offeredSend, nil),
	"claim":       transferRecord(wire.Claim, offeredSend, wire.Transfer{Request: 2, Length: 100}),
	"stale claim": transferRecord(wire.Claim, handle(99), wire.Transfer{}),
	"commit":      transferRecord(wire.Commit, claimedRecv, wire.Transfer{Length: bulky, KeyID: impostorSource, Access: wire.RemoteAccess}),
	"data":        record(wire.Data, streamingRecv, noise[:512]),
	"written":     record(wire.Written, streamingRecv, nil),
	"finish":      record(wire.Finish, committedSend, nil),
	"flush":       record(wire.Flush, 7, nil),
	"revoke":      record(wire.Revoke, 0, wire.Fault{Rank: 77}.Append(nil, 0)),

	"get":               askRecord(wire.Get, wire.Ask{Region: openRegion, Offset: 8, Operand: 56}, nil),
	"get past the end":  askRecord(wire.Get, wire.Ask{Region: openRegion, Offset: 9, Operand: 56}, nil),
	"put":               askRecord(wire.Put, wire.Ask{Region: openRegion}, noise[:64]),
	"put that wraps":    askRecord(wire.Put, wire.Ask{Region: openRegion, Offset: 1<<64 - 1}, noise[:2]),
	"put to read-only":  askRecord(wire.Put, wire.Ask{Region: readOnlyRegion}, noise[:8]),
	"put to no region":  askRecord(wire.Put, wire.Ask{Region: wire.RegionID{Handle: 1<<64 - 1}}, noise[:8]),
	"add":               askRecord(wire.Add, wire.Ask{Region: openRegion, Offset: 56, Operand: 1}, nil),
	"add past the end":  askRecord(wire.Add, wire.Ask{Region: openRegion, Offset: 64, Operand: 1}, nil),
	"misaligned swap":   askRecord(wire.CompareSwap, wire.Ask{Region: openRegion, Offset: 3}, nil),
	"swap of read-only": askRecord(wire.CompareSwap, wire.Ask{Region: readOnlyRegion, Operand: 1}, nil),
	"answer":            record(wire.Answer, uint64(wire.Served), noise[:8]),
	"refusal":           record(wire.Answer, uint64(wire.NoRegion), nil),
	"mend":              record(wire.Mend, 0, noise[:10]),
}

var unlawfulFrames = map[string][]byte{
	"half a header":           {byte(wire.Eager)},
	"half a body":             record(wire.Eager, 0, []byte("hello"))[:wire.HeaderSize+2],
	"unknown kind":            record(0xff, 0, nil),
	"unbound channel":         wire.Header{Kind: wire.Eager, Channel: 1}.Append(nil, nil),
	"bind out of turn":        wire.Header{Kind: wire.Bind, Channel: 2}.Append(nil, wire.Name{}.Append(nil)),
	"wildcard tag":            record(wire.Eager, 1<<64-1, nil),
	"unearned credit":         record(wire.Credit, 1, nil),
	"replayed offer":          transferRecord(wire.Offer, 1, wire.Transfer{Request: 1, Length: bulky}),
	"replayed claim":          transferRecord(wire.Claim, committedSend, wire.Transfer{}),
	"replayed commit":         transferRecord(wire.Commit, streamingRecv, wire.Transfer{}),
	"greedy claim":            transferRecord(wire.Claim, offeredSend, wire.Transfer{Length: bulky + 1}),
	"oversized commit":        transferRecord(wire.Commit, claimedRecv, wire.Transfer{Length: bulky + 1}),
	"data before commit":      record(wire.Data, claimedRecv, []byte("x")),
	"finish before claim":     record(wire.Finish, offeredSend, nil),
	"claim of another's send": transferRecord(wire.Claim, honestSend, wire.Transfer{Length: bulky}),
	"data for another's":      record(wire.Data, honestRecv, []byte("x")),

	"half an ask":         record(wire.Put, 0, noise[:wire.AskSize-1]),
	"get with data":       askRecord(wire.Get, wire.Ask{Region: openRegion}, noise[:1]),
	"get beyond a frame":  askRecord(wire.Get, wire.Ask{Region: openRegion, Operand: 1 << 63}, nil),
	"long answer":         record(wire.Answer, uint64(wire.Served), noise[:9]),
	"unknown verdict":     record(wire.Answer, 99, nil),
	"an answer too many":  bytes.Repeat(record(wire.Answer, uint64(wire.Served), noise[:8]), 3),
	"oversized mend note": record(wire.Mend, 0, noise[:link.MaxNote+1]),
	"flood of mend notes": bytes.Repeat(record(wire.Mend, 0, nil), link.MaxNotes+1),
}

func TestOnlyUnlawfulFramesEndTheConnection(t *testing.T) {
	for name, frame := range lawfulFrames {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T) { assert.NoError(t, besiege(t, frame, nil, nil)) })
		})
	}
	for name, frame := range unlawfulFrames {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T) { assert.ErrorContains(t, besiege(t, frame, nil, nil), "broke the protocol") })
		})
	}
}

func TestMalformedSignalEndsTheConnection(t *testing.T) {
	simulate(t, func(t *testing.T) { assert.ErrorIs(t, besiege(t, nil, nil, []byte{0xff}), wire.ErrMalformed) })
}

func FuzzPeer(f *testing.F) {
	for _, frame := range lawfulFrames {
		f.Add(frame, frame, []byte(nil))
	}
	for kind := wire.Ready; kind < wire.Abort; kind++ {
		f.Add(lawfulFrames["commit"], lawfulFrames["claim"], wire.Signal{Kind: kind, Frames: 4}.Marshal())
	}
	f.Fuzz(func(t *testing.T, first, second, signal []byte) {
		if s, err := wire.ParseSignal(signal); err == nil && s.Kind == wire.Abort {
			t.Skip("any member may abort the session")
		}
		simulate(t, func(t *testing.T) { _ = besiege(t, first, second, signal) })
	})
}
