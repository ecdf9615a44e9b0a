package ether

import (
	"bufio"
	"encoding/binary"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const everyone = 0xff

// A rig is a switch with a recorder on each cable.
type rig struct {
	*Switch
	t       *testing.T
	cables  []net.Conn
	arrived []chan int // the payload size of each frame
}

func newRig(t *testing.T, ports ...Port) *rig {
	r := &rig{t: t}
	for i := range ports {
		ours, theirs := net.Pipe()
		arrived := make(chan int, 2*queueDepth)
		ports[i].Cable, ports[i].MAC = theirs, net.HardwareAddr{2, 0, 0, 0, 0, byte(i)}
		r.cables, r.arrived = append(r.cables, ours), append(r.arrived, arrived)
		go func() {
			cable := bufio.NewReader(ours)
			for packet := readPacket(cable); packet != nil; packet = readPacket(cable) {
				arrived <- len(packet) - prefixSize - headerSize
			}
		}()
	}
	r.Switch = New(ports)
	t.Cleanup(r.Close)
	return r
}

func (r *rig) send(from, to int, sizes ...int) {
	for _, size := range sizes {
		frame := make([]byte, headerSize+size)
		frame[0], frame[5] = 2, byte(to)
		if to == everyone {
			frame[0] = everyone
		}
		_, err := r.cables[from].Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
		require.NoError(r.t, err)
	}
	synctest.Wait()
}

func (r *rig) received(port int) (sizes []int) {
	synctest.Wait()
	for len(r.arrived[port]) > 0 {
		sizes = append(sizes, <-r.arrived[port])
	}
	return sizes
}

func TestFramesGoToTheirAddressWithinBothMTUs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Port{MTU: 9000}, Port{MTU: 9000}, Port{MTU: 1500})
		r.send(0, 1, 9000, 9001, 1)
		r.send(0, 2, 1501, 1500)
		r.send(0, everyone, 7)
		assert.Empty(t, r.received(0))
		assert.Equal(t, []int{9000, 1, 7}, r.received(1))
		assert.Equal(t, []int{1500, 7}, r.received(2))
	})
}

func TestCutDropsBothWaysUntilMended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Port{MTU: 9}, Port{MTU: 9}, Port{MTU: 9})
		r.SetCut(1, true)
		r.send(0, everyone, 1)
		r.send(1, everyone, 2)
		r.SetCut(1, false)
		r.send(1, 0, 3)
		assert.Equal(t, []int{3}, r.received(0))
		assert.Empty(t, r.received(1))
		assert.Equal(t, []int{1}, r.received(2))
	})
}

func TestDelayHoldsUpOnlyItsOwnHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Port{MTU: 9}, Port{MTU: 9, Delay: time.Second}, Port{MTU: 9})
		r.send(1, 0, 1, 2)
		r.send(2, 0, 3)
		time.Sleep(time.Second - time.Nanosecond)
		assert.Equal(t, []int{3}, r.received(0))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, []int{1, 2}, r.received(0))
	})
}

func TestLossFallsOnlyOnItsOwnHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Port{MTU: 9}, Port{MTU: 9, Loss: 0.25}, Port{MTU: 9})
		r.send(0, everyone, make([]int, 1000)...)
		assert.InDelta(t, 750, len(r.received(1)), 50)
		assert.Len(t, r.received(2), 1000)
	})
}
