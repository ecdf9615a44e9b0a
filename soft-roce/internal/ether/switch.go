// Package ether is an Ethernet switch between VMs, with faults to order. Its
// cables are byte streams in QEMU's framing: a 32-bit length, then the frame.
package ether

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	prefixSize = 4
	headerSize = 14
	maxFrame   = 1 << 17
	// queueDepth frames may wait between two ports. More are dropped, so that a
	// stalled host holds up no other.
	queueDepth = 4096
)

// A Port is one host's attachment. Between two ports, the smaller MTU and the
// greater loss and delay apply.
type Port struct {
	Cable net.Conn
	MAC   net.HardwareAddr
	MTU   int
	Loss  float64       // the chance that a frame is dropped
	Delay time.Duration // one way
}

// A Switch forwards frames between its ports, in order for each pair.
type Switch struct {
	ports   []Port
	cut     []atomic.Bool
	closed  chan struct{}
	running sync.WaitGroup
}

type queued struct {
	packet []byte // with its length prefix
	due    time.Time
}

// New starts a switch, which owns the cables from then on.
func New(ports []Port) *Switch {
	s := &Switch{ports: ports, cut: make([]atomic.Bool, len(ports)), closed: make(chan struct{})}
	for from := range ports {
		queues := make([]chan queued, len(ports))
		for to := range ports {
			if to != from {
				queues[to] = make(chan queued, queueDepth)
				s.running.Go(func() { s.deliver(queues[to], ports[to].Cable) })
			}
		}
		s.running.Go(func() { s.forward(from, queues) })
	}
	return s
}

// SetCut says whether frames to and from a port are silently dropped.
func (s *Switch) SetCut(port int, cut bool) { s.cut[port].Store(cut) }

// Close stops the switch and closes its cables.
func (s *Switch) Close() {
	close(s.closed)
	for _, port := range s.ports {
		port.Cable.Close()
	}
	s.running.Wait()
}

// forward sorts the frames of one port into its queues until the cable ends.
func (s *Switch) forward(from int, queues []chan queued) {
	src := s.ports[from]
	cable := bufio.NewReaderSize(src.Cable, maxFrame)
	chance := rand.New(rand.NewPCG(uint64(from), 0)) // the same losses in every run
	for {
		packet := readPacket(cable)
		if packet == nil {
			return
		}
		frame := packet[prefixSize:]
		isGroupAddress := frame[0]&1 != 0
		for to, dst := range s.ports {
			if to == from || !isGroupAddress && !bytes.HasPrefix(frame, dst.MAC) {
				continue
			}
			if s.cut[from].Load() || s.cut[to].Load() ||
				len(frame) > headerSize+min(src.MTU, dst.MTU) || chance.Float64() < max(src.Loss, dst.Loss) {
				continue
			}
			select {
			case queues[to] <- queued{packet, time.Now().Add(max(src.Delay, dst.Delay))}:
			default:
			}
		}
	}
}

// readPacket returns the next frame with its prefix, or nil if the cable has
// ended or carries something other than frames.
func readPacket(cable *bufio.Reader) []byte {
	prefix, err := cable.Peek(prefixSize)
	if err != nil {
		return nil
	}
	size := binary.BigEndian.Uint32(prefix)
	if size < headerSize || size > maxFrame {
		return nil
	}
	packet := make([]byte, prefixSize+size)
	if _, err := io.ReadFull(cable, packet); err != nil {
		return nil
	}
	return packet
}

// deliver shares its cable with other queues; a net.Conn keeps each Write whole.
func (s *Switch) deliver(queue <-chan queued, cable net.Conn) {
	for {
		var next queued
		select {
		case next = <-queue:
		case <-s.closed:
			return
		}
		if wait := time.Until(next.due); wait > 0 {
			select {
			case <-time.After(wait):
			case <-s.closed:
				return
			}
		}
		if _, err := cable.Write(next.packet); err != nil {
			return
		}
	}
}
