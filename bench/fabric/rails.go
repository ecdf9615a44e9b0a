package fabric

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ibex-rdma/ibex/bench/result"
)

// arrange names the ranks' ports and sorts them into rails: the first port of
// every host, the second, and so on. Where most hosts have no working port, the
// rail is taken to be uncabled, and only the ports that work are kept.
func arrange(replies []reply, lost []error) (rails []map[int]*result.Port, notes []string) {
	ranksOn, count := map[string]int{}, 1
	for _, r := range replies {
		ranksOn[r.Host]++
		count = max(count, len(r.Ports))
	}
	for rail := range count {
		ports := map[int]*result.Port{}
		for rank, r := range replies {
			p := result.Port{Device: "none", Error: cmp.Or(r.Trouble, fmt.Sprintf("it has only %d of the others' %d ports", len(r.Ports), count))}
			if rail < len(r.Ports) {
				p = r.Ports[rail]
			} else if count > 1 {
				p.Device = fmt.Sprintf("none%d", rail)
			}
			if lost[rank] != nil {
				p.Error = lost[rank].Error()
			}
			p.Rank, p.Rail, p.Host = rank, rail, r.Host
			p.Name = r.Host + "/" + p.Device
			if r.Host == "" || ranksOn[r.Host] > 1 {
				p.Name = fmt.Sprintf("%s#%d/%s", r.Host, rank, p.Device)
			}
			ports[rank] = &p
		}
		rails = append(rails, ports)
	}
	cabled := func(ports map[int]*result.Port) bool { return 2*len(usable(ports)) >= len(replies) }
	if !slices.ContainsFunc(rails, cabled) {
		return rails, nil // something is wrong everywhere, and each port's error says what
	}
	for rail, ports := range rails {
		if !cabled(ports) {
			maps.DeleteFunc(ports, func(_ int, p *result.Port) bool { return p.Error != "" })
			notes = append(notes, fmt.Sprintf("rail %d works on only %d of %d ranks, so the rest count as not cabled", rail, len(ports), len(replies)))
		}
	}
	return rails, notes
}

// usable returns the ranks whose port works, in order.
func usable(ports map[int]*result.Port) []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(ports)), func(rank int) bool { return ports[rank].Error != "" })
}
