package rndv

import "sync/atomic"

// Gate turns away a call that overlaps another, for a program that declared it
// would make none. A nil Gate admits everyone.
type Gate struct{ occupied atomic.Bool }

// Enter admits the caller, who must then Leave, or returns ErrConcurrent.
func (g *Gate) Enter() error {
	if g != nil && !g.occupied.CompareAndSwap(false, true) {
		return ErrConcurrent
	}
	return nil
}

// Leave ends the call that Enter admitted.
func (g *Gate) Leave() {
	if g != nil {
		g.occupied.Store(false)
	}
}

// GateOf returns the gate of the engine behind the first request that has one.
func GateOf[R ~Ref](reqs ...R) *Gate {
	for _, r := range reqs {
		if e := Ref(r).engine; e != nil {
			return e.cfg.Gate
		}
	}
	return nil
}
