package qp

import (
	"errors"
	"slices"
)

// Flow control. Every send costs one credit, and a credit is granted only for a
// receive that is posted and not yet promised, so no send meets an empty queue.
// Grants ride in the immediate data of frames. A peer that has used half its
// window with no frame going back gets a note, which is a send of no bytes.
//
// There is no deadlock, because frames leave the last credit alone, and a note
// may spend it only by granting the peer one to answer with. Notes do not
// answer notes for ever, because one note leaves a full window above half.

const (
	// minReserve is the least window that one note leaves above half.
	minReserve = 3
	// maxWindow lets two peers at once have all that they can use.
	maxWindow = 32
	// idleFrames is how many frames others must send before a peer counts as idle.
	idleFrames = 2 * maxWindow
)

// stamp is the immediate data of every send: credits granted in the low byte,
// credits given back in the next, and flags.
type stamp uint32

const (
	stampRecall  stamp = 1 << (16 + iota) // give back the credits beyond your reserve
	stampGoodbye                          // the sender delivers no more frames
)

func (s stamp) granted() int  { return int(uint8(s)) }
func (s stamp) returned() int { return int(uint8(s >> 8)) }

var errCredits = errors.New("the peer broke the flow control rules")

// bank shares the receives of one queue among its peers. The queue has buffers
// for every reserve and every loan, so after a repost all windows can be filled.
type bank struct {
	posted   int // receives in the queue, or completed and not yet seen
	promised int // credits that peers hold, or have spent on sends not yet seen
	lendable int

	clock     uint64 // counts frames
	borrowers []*account
}

func (b *bank) spare() int { return max(b.posted-b.promised, 0) }

// account is the flow control of one connection, in both directions.
type account struct {
	// What the peer may send.
	bank      *bank
	reserve   int
	window    int // what grants fill promised up to
	promised  int
	loan      int    // covers window and promised beyond reserve
	lastFrame uint64 // by the bank's clock
	pressed   bool   // the last send was a frame, so a larger window would be used
	recalling bool
	notify    func() // says that another connection has given this one a note to send

	// What we may send.
	credits     int
	peerReserve int
	recalled    bool
}

// open promises the peer its reserve, which has been posted.
func (a *account) open(b *bank, reserve int, notify func()) {
	*a = account{bank: b, reserve: reserve, window: reserve, notify: notify}
	a.promise(reserve)
}

// close takes everything back from a peer that can no longer send.
func (a *account) close() {
	a.window = a.reserve
	a.promise(-a.promised)
	a.repay()
}

func (a *account) promise(n int) {
	a.promised += n
	a.bank.promised += n
}

// repay returns the part of the loan that the peer can no longer use.
func (a *account) repay() {
	needed := max(a.window, a.promised) - a.reserve
	if needed == a.loan {
		return
	}
	b := a.bank
	b.lendable += a.loan - needed
	if a.loan = needed; needed == 0 {
		b.borrowers = slices.DeleteFunc(b.borrowers, func(other *account) bool { return other == a })
	}
}

// arrive books a send from the peer.
func (a *account) arrive(s stamp, isFrame bool) error {
	spent := 1 + s.returned()
	if spent > a.promised || a.credits+s.granted() > maxWindow {
		return errCredits
	}
	if a.promise(-spent); a.promised+spent > a.window { // which has been shrunk
		a.repay()
	}
	a.credits += s.granted()
	a.recalled = a.recalled || s&stampRecall != 0
	if a.pressed = isFrame; isFrame {
		a.bank.clock++
		a.lastFrame = a.bank.clock
	}
	return nil
}

func (a *account) maySendFrame() bool { return a.credits > 1 }

// shortfall is the grant that would fill the peer's window.
func (a *account) shortfall() int { return max(a.window-a.promised, 0) }

func (a *account) peerIsLow() bool { return a.promised <= a.window/2 }

// surplus is what a send would give back after a recall.
func (a *account) surplus() int {
	if !a.recalled {
		return 0
	}
	return max(a.credits-1-a.peerReserve, 0)
}

// noteDue reports whether a note is needed and allowed. One that is needed and
// not allowed becomes so with the peer's next send.
func (a *account) noteDue() bool {
	if a.peerIsLow() {
		return a.credits > 0
	}
	return a.recalling && a.credits > 1 || a.surplus() > 0
}

// spend pays for a send and returns its stamp.
func (a *account) spend() stamp {
	granted, returned := min(a.shortfall(), a.bank.spare()), a.surplus()
	s := stamp(granted | returned<<8)
	if a.recalling {
		s |= stampRecall
	}
	a.promise(granted)
	a.credits -= 1 + returned
	a.recalling, a.recalled = false, false
	return s
}

// widen doubles the window of a peer whose frames have run it low, as far as
// the bank can lend. If it cannot, it asks others to make room for next time.
func (a *account) widen() {
	if !a.pressed || !a.peerIsLow() {
		return
	}
	b := a.bank
	wish := min(2*a.window, maxWindow) - a.reserve
	lent := max(min(wish-a.loan, b.lendable), 0)
	if a.loan == 0 && lent > 0 {
		b.borrowers = append(b.borrowers, a)
	}
	b.lendable -= lent
	a.loan += lent
	a.window = a.reserve + a.loan
	if a.loan < wish {
		b.reclaimFor(a)
	}
}

// reclaimFor shrinks one other window: that of an idle peer, which must be asked
// for its credits, or of a busy one with an unfair share, which will spend them.
func (b *bank) reclaimFor(needy *account) {
	for _, a := range b.borrowers {
		switch share := a.window - a.reserve; {
		case share > 0 && b.clock-a.lastFrame > idleFrames:
			a.window, a.recalling = a.reserve, a.promised > a.reserve
			a.notify()
		case share > 2*needy.loan+1:
			a.window -= (share + 3) / 4
		default:
			continue
		}
		a.repay()
		return
	}
}
