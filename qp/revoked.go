package qp

import (
	"errors"
	"slices"

	"github.com/ibex-rdma/ibex/qp/internal/adapter"
	"github.com/ibex-rdma/ibex/verbs"
)

// maxRevoked is how many closed exposures a domain remembers.
const maxRevoked = 4096

// guardedPD keeps a closed exposure's key from coming back to life. Adapters
// reuse a key's index and vary only 8 bits of it, and allocators reuse addresses.
type guardedPD struct {
	adapter.PD

	stale []verbs.Region // the oldest first
}

func (pd *guardedPD) revoked(r verbs.Region) {
	pd.stale = append(pd.stale[max(len(pd.stale)+1-maxRevoked, 0):], r)
}

// RegisterMemory holds on to a registration that a stale key would fit, so that
// the next one gets another index.
func (pd *guardedPD) RegisterMemory(buf []byte, access verbs.Access) (adapter.MR, error) {
	var unfit holdings
	for {
		mr, err := pd.PD.RegisterMemory(buf, access)
		if err != nil {
			return nil, errors.Join(err, unfit.free())
		}
		if !pd.revives(mr.Region()) {
			if err := unfit.free(); err != nil {
				return nil, errors.Join(err, mr.Close())
			}
			return mr, nil
		}
		unfit.add(mr.Close)
	}
}

func (pd *guardedPD) revives(r verbs.Region) bool {
	return slices.ContainsFunc(pd.stale, func(old verbs.Region) bool {
		return old.RKey == r.RKey && old.Addr < r.Addr+r.Length && r.Addr < old.Addr+old.Length
	})
}
