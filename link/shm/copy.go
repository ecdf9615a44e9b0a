package shm

import "time"

// How best to fill the ring depends on where the peer runs, which can change at
// any moment. If the two cores share a cache, plain stores hand the data over
// inside it. If not, each plain store waits to take its line back from the peer,
// and going round the caches is about twice as fast.
const (
	// Shorter copies are not worth timing, and are always plain.
	minTimedCopy = 16 << 10
	// One copy in this many tries the way that is out of favour.
	trialPeriod = 128
)

var epoch = time.Now()

// copier chooses between the two ways by what they have cost lately.
type copier struct {
	plain, streamed cost
	count           uint
}

// cost is a running average, in nanoseconds for each MiB.
type cost int64

// add limits what one sample can do, since it may include a preemption.
func (c *cost) add(sample cost) {
	if *c == 0 {
		*c = sample
	}
	*c += (min(sample, 2**c) - *c) / 2
}

// streams says which way the next copy goes. Streaming must win by a margin,
// because it also sends the peer to main memory for the data.
func (c *copier) streams() bool {
	c.count++
	return (2*c.plain > 3*c.streamed) != (c.count%trialPeriod == 0)
}

// CopyIn copies src, the payload of a large message, to dst in the open reservation.
func (c *copier) CopyIn(dst, src []byte) {
	if len(src) < minTimedCopy {
		copy(dst[:len(src)], src)
		return
	}
	start, way := time.Since(epoch), &c.plain
	if c.streams() {
		way = &c.streamed
		copyPastCache(dst, src)
	} else {
		copy(dst[:len(src)], src)
	}
	way.add(cost(time.Since(epoch)-start) << 20 / cost(len(src)))
}
