package qp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ibex-rdma/ibex/verbs"
)

// deafError is a setback on a route over which the two queue pairs did not reach each other.
type deafError struct{ error }

func (e deafError) Unwrap() error { return e.error }

// unreachable marks a setback in reaching the peer, and passes on anything else.
func unreachable(err error) error {
	if _, ok := errors.AsType[setbackError](err); ok {
		return deafError{err}
	}
	return err
}

// setbacks gathers the failures of a Connect's routes. Routes that lost packets
// share one sentence, which both ends word alike so that it is shown once.
type setbacks struct {
	leader bool

	deaf   []route
	detail string // the first cause here that says more than that packets were lost
	others error
}

func (s *setbacks) add(r route, err error) {
	if _, deaf := errors.AsType[deafError](err); !deaf {
		s.others = errors.Join(s.others, fmt.Errorf("%s: %w", r, err))
		return
	}
	s.deaf = append(s.deaf, r)
	if cause, ok := errors.AsType[*verbs.Error](err); ok && s.detail == "" && !errors.Is(err, verbs.StatusRetryExceeded) {
		s.detail = fmt.Sprintf(" (%s: %v)", cause.Call, cause.Err)
	}
}

func (s *setbacks) err() error {
	if len(s.deaf) == 0 {
		return s.others
	}
	pairs := make([]string, len(s.deaf))
	for i, r := range s.deaf {
		first, second := r.local.address, r.remote
		if !s.leader {
			first, second = second, first
		}
		pairs[i] = fmt.Sprintf("%s and %s", first, strings.TrimPrefix(second.String(), second.Type.String()+" "))
	}
	best := s.deaf[0]
	fabric, cure := "RoCE", "check the routes, the MTU of every switch, and that UDP port 4791 is open"
	if best.local.Type == verbs.GIDTypeIB {
		fabric, cure = "InfiniBand", "check that both ports are in one fabric and partition"
	}
	return errors.Join(fmt.Errorf("TCP reaches the peer but %s does not, with packets of %s bytes between %s%s: %s",
		fabric, best.mtu(), strings.Join(pairs, ", or "), s.detail, cure), s.others)
}
