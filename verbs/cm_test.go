package verbs_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

var cmParams = verbs.CMParams{RetryCount: 6, RNRRetry: 7}

func (r *rig) listen() *verbs.CMListener {
	listener := must(verbs.ListenCM(netip.AddrPortFrom(r.path.DestGID.Addr(), 0)))
	r.Cleanup(func() { require.NoError(r, listener.Close()) })
	return listener
}

// pinger is an end of a managed connection that can speak rping's protocol, in
// which the client names a buffer for the server to read, and then one to write.
type pinger struct {
	end

	conn    *verbs.CMConn
	in, out buffer
}

const rpingMessage = 16 // address, key and size, big-endian

func (r *rig) pinger(conn *verbs.CMConn) pinger {
	r.Cleanup(func() { require.NoError(r, conn.Close()) })
	p := pinger{r.end(verbs.QPConfig{}), conn, r.buffer(rpingMessage), r.buffer(rpingMessage)}
	require.NoError(r, conn.InitQP(p.QP, allAccess))
	p.expectMessage()
	return p
}

func (p pinger) expectMessage() { must(p.PostRecv([]verbs.RecvWR{{SGE: p.in.all()}})) }

func (p pinger) complete(count int) {
	for range count {
		var completion [1]verbs.Completion
		must(p.cq.Wait(p.rig.ctx, completion[:]))
		require.NoError(p.rig, completion[0].Err())
	}
}

// do posts a request, and awaits it and the given number of messages.
func (p pinger) do(request verbs.SendWR, messages int) {
	request.Flags = verbs.SendSignaled
	must(p.PostSend([]verbs.SendWR{request}))
	p.complete(1 + messages)
}

func (p pinger) advertise(b buffer) {
	binary.BigEndian.PutUint64(p.out.bytes, b.at(0).Addr)
	binary.BigEndian.PutUint32(p.out.bytes[8:], uint32(b.at(0).RKey))
	binary.BigEndian.PutUint32(p.out.bytes[12:], uint32(len(b.bytes)))
	p.do(verbs.SendWR{SGE: p.out.all()}, 1)
	p.expectMessage()
}

func (p pinger) advertised() verbs.RemoteAddr {
	defer p.expectMessage()
	return verbs.RemoteAddr{Addr: binary.BigEndian.Uint64(p.in.bytes), RKey: verbs.RKey(binary.BigEndian.Uint32(p.in.bytes[8:]))}
}

// rping starts the stock tool, and returns a function that awaits its output.
func (r *rig) rping(address netip.AddrPort, args ...string) func() string {
	if _, err := exec.LookPath("rping"); err != nil {
		rxetest.Missing(r, "rping (apt-get install rdmacm-utils)")
	}
	var output bytes.Buffer
	cmd := exec.CommandContext(r.ctx, "rping", append(args, "-v", "-S", "64", "-a", address.Addr().String(), "-p", strconv.Itoa(int(address.Port())))...)
	cmd.Stdout, cmd.Stderr = &output, &output
	require.NoError(r, cmd.Start())
	return func() string {
		require.NoError(r, cmd.Wait(), &output)
		return output.String()
	}
}

func TestCMServesStockRping(t *testing.T) {
	r := newRig(t)
	listener := r.listen()
	output := r.rping(listener.Addr(), "-c", "-V", "-C", "3")
	p := r.pinger(must(listener.Next(r.ctx)))
	require.NoError(t, p.conn.Accept(r.ctx, p.QP, cmParams))

	data := r.buffer(64)
	p.complete(1)
	for ping := range 3 {
		p.do(verbs.SendWR{Opcode: verbs.OpRead, SGE: data.all(), Remote: p.advertised()}, 0)
		require.Contains(t, string(data.bytes), fmt.Sprintf("rdma-ping-%d: ", ping))
		p.do(verbs.SendWR{SGE: p.out.all()}, 1)
		p.do(verbs.SendWR{Opcode: verbs.OpWrite, SGE: data.all(), Remote: p.advertised()}, 0)
		p.do(verbs.SendWR{SGE: p.out.all()}, min(1, 2-ping))
	}
	require.NoError(t, p.conn.WaitDisconnect(r.ctx))
	require.NoError(t, p.conn.WaitDisconnect(r.ctx), "a second wait")
	require.NoError(t, p.conn.Close())
	require.Contains(t, output(), "ping data: rdma-ping-2: ")
}

func TestCMPingsStockRping(t *testing.T) {
	r := newRig(t)
	free := r.listen()
	require.NoError(t, free.Close())
	output := r.rping(free.Addr(), "-s")

	var p pinger
	for { // until rping listens
		p = r.pinger(must(verbs.ResolveCM(r.ctx, free.Addr(), 0)))
		err := p.conn.Connect(r.ctx, p.QP, cmParams)
		if err == nil {
			break
		}
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		time.Sleep(100 * time.Millisecond)
	}
	// rping loses a message that comes before its other thread has seen the connection.
	time.Sleep(time.Second)
	source, sink := r.buffer(64), r.buffer(64)
	const text = "from Go\x00"
	copy(source.bytes, text)
	p.advertise(source)
	p.advertise(sink)
	require.Equal(t, text, string(sink.bytes[:len(text)]))
	require.NoError(t, p.conn.Close())
	require.Contains(t, output(), "server ping data: from Go")
}

func TestCMCarriesPrivateDataAndRejects(t *testing.T) {
	r := newRig(t)
	listener := r.listen()
	device, port := listener.Device()
	require.Equal(t, r.device.Name(), device)
	require.EqualValues(t, 1, port)
	dial := func() (pinger, chan error) {
		client, result := r.pinger(must(verbs.ResolveCM(r.ctx, listener.Addr(), 32))), make(chan error, 1)
		require.ErrorIs(t, client.conn.Connect(r.ctx, client.QP, verbs.CMParams{Data: make([]byte, verbs.MaxConnectData+1)}), syscall.EINVAL)
		require.ErrorIs(t, client.conn.Accept(r.ctx, client.QP, cmParams), syscall.EINVAL)
		require.ErrorIs(t, client.conn.WaitDisconnect(r.ctx), syscall.EINVAL)
		go func() { result <- client.conn.Connect(r.ctx, client.QP, verbs.CMParams{Data: []byte("request")}) }()
		return client, result
	}

	_, result := dial()
	require.NoError(t, must(listener.Next(r.ctx)).Close())
	require.ErrorIs(t, <-result, syscall.ECONNREFUSED)

	client, result := dial()
	server := r.pinger(must(listener.Next(r.ctx)))
	require.NoError(t, listener.Close())
	require.NoError(t, server.conn.Accept(r.ctx, server.QP, verbs.CMParams{Data: []byte("reply")}))
	require.NoError(t, <-result)
	require.Equal(t, "request", string(bytes.TrimRight(server.conn.PeerData(), "\x00")))
	require.Equal(t, "reply", string(bytes.TrimRight(client.conn.PeerData(), "\x00")))
	require.NoError(t, server.conn.Close())
	require.NoError(t, client.conn.WaitDisconnect(r.ctx))
}

func TestCMListenerEndsItsWaits(t *testing.T) {
	r := newRig(t)
	listener := r.listen()
	_, err := verbs.ListenCM(listener.Addr())
	require.ErrorContains(t, err, "rdma_listen")
	_, err = verbs.ListenCM(netip.AddrPort{})
	require.ErrorIs(t, err, syscall.EINVAL)

	brief, cancel := context.WithTimeout(r.ctx, time.Millisecond)
	defer cancel()
	_, err = listener.Next(brief)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	time.AfterFunc(10*time.Millisecond, func() { _ = listener.Close() })
	_, err = listener.Next(r.ctx)
	require.ErrorIs(t, err, verbs.ErrClosed)
}
