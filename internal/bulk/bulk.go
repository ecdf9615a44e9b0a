// Package bulk copies the bodies of large frames, with plain stores or with
// stores that go round the caches. A plain store must first fetch its line, so it
// is the faster only while the destination is in a cache close by. That depends
// on the machine, its other load and where the peer runs, so both ways are timed.
package bulk

import "time"

const (
	lineSize = 64
	// MinStreamed is the shortest copy that can repay the fence after streaming.
	MinStreamed = 2 << 10
	// timeEvery bytes, one copy is timed. So is every trial.
	timeEvery = 16 << 10
	// period is the bytes copied between trials of the way that is out of favour.
	period = 4 << 20

	// ahead is how much more must be due for streaming into a program's buffer to
	// be harmless: a cache would have lost the data by the time that it is read.
	ahead = 4 << 20
	// refill is enough to bring a program's buffers back into a cache that holds them.
	refill = 48 << 20
)

var epoch = time.Now()

// Copier chooses between the two ways by what they have cost lately. Each
// destination needs its own. The zero Copier is ready for use.
type Copier struct {
	plain, streamed cost

	streaming bool
	trying    int // bytes left in the trial of the other way
	trialIn   int // bytes until the next
	untimed   int // bytes since a copy was timed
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

// ToPeer copies src to dst, which another core is about to read.
func (c *Copier) ToPeer(dst, src []byte) { c.copy(dst, src, 0) }

// ToProgram copies src to dst, in a program's buffer. About due bytes, these
// included, are on their way to that program.
func (c *Copier) ToProgram(dst, src []byte, due int) {
	if due > ahead {
		c.copy(dst, src, refill)
	} else {
		copyPlainly(dst, src)
	}
}

func (c *Copier) copy(dst, src []byte, warmUp int) {
	if len(src) < MinStreamed {
		copyPlainly(dst, src)
		return
	}
	streams := c.streams(len(src), warmUp)
	way, costs := copyPlainly, &c.plain
	if streams {
		way, costs = copyPastCache, &c.streamed
	}
	if c.untimed += len(src); c.untimed < timeEvery && streams == c.streaming {
		way(dst, src)
		return
	}
	c.untimed = 0
	start := time.Since(epoch)
	way(dst, src)
	costs.add(cost(time.Since(epoch)-start) << 20 / cost(len(src)))
}

func copyPlainly(dst, src []byte) { copy(dst[:len(src)], src) }

// streams says which way the next n bytes go. Streaming must win by a margin,
// because it sends the reader to main memory. It also empties the cache, so a
// fair trial of plain stores takes warmUp bytes, and is then made more rarely.
func (c *Copier) streams(n, warmUp int) bool {
	if c.trying > 0 {
		c.trying -= n
		return !c.streaming
	}
	if better := 3*c.plain > 4*c.streamed && c.streamed > 0; better != c.streaming {
		c.streaming = better
		c.schedule(warmUp)
	}
	if c.trialIn -= n; c.trialIn >= 0 {
		return c.streaming
	}
	if c.schedule(warmUp); c.streaming {
		c.trying = warmUp - n
	}
	return !c.streaming
}

func (c *Copier) schedule(warmUp int) {
	if c.trialIn = period; c.streaming {
		c.trialIn += 16 * warmUp
	}
}
