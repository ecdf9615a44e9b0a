package collective

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/ibex-rdma/ibex/rndv"
)

// cargo says what becomes of the data that travels with the agreement.
type cargo uint8

const (
	joined   cargo = iota // all ranks get all of it, in rank order
	combined              // all ranks get its reduction, in rank order
	routed                // each parcel goes to the rank that it names
)

// agree contributes mine and returns the resulting cargo, which is valid until
// release. It succeeds on no rank unless all have called it with one signature,
// and with balances that add up to zero. The balance covers the counts, which
// are too many to compare: each is entered as a digest, with opposite signs by
// the two sides that must agree on it.
//
// The schedule is recursive doubling among a power of two of seats. The first
// seats hold two neighbouring ranks each, of which the even one acts for both.
func (p *part) agree(c cargo, mine []byte) []byte {
	p.held = append(sized(&p.held, headerSize), mine...)
	p.sign((*signature)(p.held))
	inbox := sized(&p.inbox, headerSize+p.room(c))

	seat, paired := p.place(p.Rank)>>1, p.Rank < 2*p.pairs()
	if paired && p.Rank%2 == 1 {
		theirs := p.swap(p.load(c, everyBit), inbox, p.Rank-1)
		p.held, p.balance = p.held[:headerSize], 0
		p.unload(joined, theirs, p.Rank-1)
	} else {
		if paired {
			recv := p.k.Recv(inbox, p.Rank+1)
			var status rndv.Status
			err := p.Context.Do(p.ctx, &recv, &status)
			p.unload(c, p.vet(inbox[:status.Bytes], p.Rank+1, err), p.Rank+1)
		}
		for bit := 1; bit < p.Size-p.pairs() && p.err == nil; bit *= 2 {
			partner := (seat ^ bit) + min(seat^bit, p.pairs())
			p.unload(c, p.swap(p.load(c, bit<<1), inbox, partner), partner)
		}
		if paired && p.err == nil {
			send := p.k.Send(p.load(c, 1), p.Rank+1)
			p.err = p.Context.Do(p.ctx, &send, new(rndv.Status))
		}
	}
	if p.err == nil && p.balance != 0 {
		p.disagreeOnCounts()
	}
	return p.held[headerSize:]
}

// pairs returns how many seats hold two ranks.
func (p *part) pairs() int { return p.Size - 1<<(bits.Len(uint(p.Size))-1) }

// place returns twice a rank's seat, plus one for the odd rank of a pair.
func (p *part) place(rank int) int {
	if pairs := p.pairs(); rank >= 2*pairs {
		return (rank - pairs) << 1
	}
	return rank
}

const everyBit = -1

// room returns the most cargo that a message can hold.
func (p *part) room(c cargo) int {
	if c == routed { // as the sources behind a message double, its destinations halve
		return 2 * p.Size * (labelSize + p.Limits.Parcel)
	}
	return p.Limits.Vector
}

// stakeIn returns this rank's balance for a digest that all must share.
func (p *part) stakeIn(digest uint64) uint64 {
	if p.Rank == 0 {
		return digest * uint64(p.Size-1)
	}
	return -digest
}

// load returns the message for a partner whose place differs in the bits of mask.
func (p *part) load(c cargo, mask int) []byte {
	le.PutUint64(p.held[signatureSize:], p.balance)
	if c != routed {
		return p.held
	}
	p.outbox = append(p.outbox[:0], p.held[:headerSize]...)
	kept := p.held[:headerSize]
	for parcel := range parcels(p.held[headerSize:]) {
		if (p.place(parcel.to())^p.place(p.Rank))&mask != 0 {
			p.outbox = append(p.outbox, parcel...)
		} else {
			kept = append(kept, parcel...)
		}
	}
	p.held = kept
	return p.outbox
}

// unload merges a vetted message into what is held.
func (p *part) unload(c cargo, message []byte, from int) {
	if p.err != nil {
		return
	}
	p.balance += le.Uint64(message[signatureSize:])
	mine, theirs := p.held[headerSize:], message[headerSize:]
	switch {
	case c == combined && len(theirs) != len(mine):
		p.disagreeOnCounts()
	case c == combined:
		p.combine(mine, mine, theirs, from)
	case c == joined && from < p.Rank:
		p.held = slices.Insert(p.held, headerSize, theirs...)
	default:
		p.held = append(p.held, theirs...)
	}
}

func (p *part) swap(message, inbox []byte, partner int) []byte {
	status, err := p.Context.Exchange(p.ctx, p.k.Send(message, partner), p.k.Recv(inbox, partner))
	return p.vet(inbox[:status.Bytes], partner, err)
}

// vet returns a message that was received with err, and fails p unless it
// belongs to the same call. One that was cut short still has its signature.
func (p *part) vet(message []byte, from int, err error) []byte {
	switch mine := (*signature)(p.held); {
	case err != nil && !errors.Is(err, rndv.ErrTruncated):
		p.err = err
	case len(message) < headerSize:
		p.disagree("rank %d sent a message that opens no collective", from)
	case *(*signature)(message) != *mine:
		p.disagree("rank %d called %v, but rank %d called %v", p.Rank, mine, from, (*signature)(message))
	case err != nil:
		p.disagreeOnCounts()
	}
	return message
}
