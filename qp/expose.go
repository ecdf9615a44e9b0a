package qp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/qp/internal/memlock"
	"github.com/ibex-rdma/ibex/verbs"
)

// domainID tells a domain from all others, in any process. An adapter's keys
// are small numbers, so one shown to the wrong peer might well fit something.
type domainID uint64

// A grant has an entry for each device: its domain (8 bytes), the address (8) and the key (4).
const grantEntrySize = 20

func appendGrant(grant []byte, id domainID, at verbs.RemoteAddr) []byte {
	le := binary.LittleEndian
	return le.AppendUint32(le.AppendUint64(le.AppendUint64(grant, uint64(id)), at.Addr), uint32(at.RKey))
}

// locate returns where exposed memory starts, in the given domain of its owner.
func locate(grant link.Grant, id domainID) (verbs.RemoteAddr, bool) {
	for le := binary.LittleEndian; len(grant) >= grantEntrySize; grant = grant[grantEntrySize:] {
		if entry := []byte(grant[:grantEntrySize]); domainID(le.Uint64(entry)) == id {
			return verbs.RemoteAddr{Addr: le.Uint64(entry[8:]), RKey: verbs.RKey(le.Uint32(entry[16:]))}, true
		}
	}
	return verbs.RemoteAddr{}, false
}

// exposure is the [link.Exposure].
type exposure struct {
	grant   []byte
	closers []func() error // one for each registration that is left
}

// Expose registers buf on every usable device, as any may carry a later connection.
func (l *rcLink) Expose(buf []byte, access link.Access) link.Exposure {
	var rights verbs.Access
	if access&link.AccessRead != 0 {
		rights |= verbs.AccessRemoteRead
	}
	if access&link.AccessWrite != 0 {
		rights |= verbs.AccessLocalWrite | verbs.AccessRemoteWrite
	}
	if l.remote(rights) == 0 || len(buf) == 0 {
		return nil
	}
	x := &exposure{}
	devices, err := l.usableDevices()
	for _, device := range devices {
		if failure := x.register(l, device, buf, rights); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", device, failure))
		}
	}
	if err != nil && !l.warnedOfExposure {
		l.warnedOfExposure = true
		l.Logger.Warn("a region could not be registered, so Gets and Puts on it are not one-sided", "error", err)
	}
	if x.closers == nil {
		return nil
	}
	return x
}

// usableDevices puts those that are open first, in case locked memory runs out.
func (l *rcLink) usableDevices() (devices []string, _ error) {
	for _, d := range l.domains {
		if !d.dead {
			devices = append(devices, d.name)
		}
	}
	endpoints, err := l.ports.get(&l.settings)
	for _, e := range endpoints {
		if !slices.Contains(devices, e.device) {
			devices = append(devices, e.device)
		}
	}
	return devices, err
}

func (x *exposure) register(l *rcLink, device string, buf []byte, rights verbs.Access) error {
	d, err := l.domainOn(device)
	if err != nil {
		return err
	}
	budget, cost := l.System.Memlock(), memlock.Cost(buf)
	if !budget.TakeSpare(cost) && (!l.flushCaches() || !budget.TakeSpare(cost)) {
		return errors.Join(fmt.Errorf("the memlock limit has no room for %d bytes: raise it with ulimit -l", cost), d.closeIfUnused())
	}
	mr, err := d.pd.RegisterMemory(buf, rights)
	if err != nil {
		budget.Give(cost)
		return errors.Join(err, d.closeIfUnused())
	}
	d.exposed++
	region := mr.Region()
	x.grant = appendGrant(x.grant, d.id, verbs.RemoteAddr{Addr: region.Addr, RKey: region.RKey})
	x.closers = append(x.closers, func() error {
		if err := mr.Close(); err != nil && !d.dead { // a dead device reaches nothing
			return err
		}
		budget.Give(cost)
		d.pd.revoked(region)
		d.exposed--
		l.warnOfLeak(device, d.closeIfUnused())
		return nil
	})
	return nil
}

func (x *exposure) Grant() link.Grant { return link.Grant(x.grant) }

func (x *exposure) Close() error {
	for ; len(x.closers) > 0; x.closers = x.closers[1:] {
		if err := x.closers[0](); err != nil {
			return err
		}
	}
	return nil
}
