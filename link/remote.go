package link

// Access is the set of things that peers may do to exposed memory.
type Access uint8

// The members of an Access. Links serve no atomics: an adapter's are not atomic
// against the processor's.
const (
	AccessRead Access = 1 << iota
	AccessWrite
	AccessAtomic
)

// Grant lets peers' links find exposed memory. Only the link that made it can
// read it, and must check it, as it comes back from anywhere.
type Grant string

// Exposer is a [Link] whose peers can reach memory with no help from this process.
type Exposer interface {
	// Expose opens exactly buf, with just that access, to present and future
	// connections. It returns nil if it cannot.
	Expose(buf []byte, access Access) Exposure
}

// Exposure is memory that a link has opened to its peers.
type Exposure interface {
	Grant() Grant
	// Close precedes [Link.Close]. Once it has succeeded, no peer reaches the memory.
	Close() error
}

// Accessor is a [Conn] that reaches what the peer's link has exposed. Its sink is
// an [AccessSink]. An access that fails leaves frames and transfers alone, but
// takes the later accesses with it, and then the two ends mend their path.
type Accessor interface {
	// Access adds a read into the start of buf, or a write from there, and returns
	// how many bytes that covers: 0 means none before the sink's next event. It
	// returns false if the memory at either end is out of its reach.
	Access(access Access, buf []byte, grant Grant, offset int) (n int, ok bool)
	// Post starts what Access has added. It comes before the next Poll.
	Post()
	// Mend takes a note from the peer's [AccessSink.Relay], and may keep it.
	Mend(note []byte)
}

// AccessSink receives the events of an [Accessor], under the rules of a [Sink].
type AccessSink interface {
	// Accessed ends the oldest access. A write that succeeded is in the peer's
	// memory. Any part of one that failed may be, or may yet land until Mended.
	Accessed(ok bool)
	// Relay asks for a note of at most MaxNote bytes to be passed, in order, to the
	// peer's Mend. It is valid until the call returns.
	Relay(note []byte)
	// Mended reports that the path works again, or has been given up for good.
	Mended()
}

// Limits on mending.
const (
	MaxNote = 64 // bytes
	// MaxNotes is the most that an end relays without hearing from the other.
	MaxNotes = 4
)
