package fabric

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ibex-rdma/ibex/bench/result"
)

// Shortfalls, in percent, from which something is suspected.
const (
	slowPort = 20
	slowPath = 50 // one measurement, so noisier than a port's median
)

// rank returns the suspects, worst first. Retries break ties.
func rank(ports []result.Port, records []result.Record) (suspects []result.Suspect) {
	byName := map[string]result.Port{}
	for _, p := range ports {
		byName[p.Name] = p
		if p.Error != "" {
			suspects = append(suspects, result.Suspect{Port: p.Name, Shortfall: 100, Reason: p.Error})
		}
	}
	var rails [][]result.Record
	for _, r := range records {
		if from := byName[r.From]; r.Test == result.PairTest && from.Error == "" && byName[r.To].Error == "" {
			for len(rails) <= from.Rail {
				rails = append(rails, nil)
			}
			rails[from.Rail] = append(rails[from.Rail], r)
		}
	}
	for _, paths := range rails {
		if len(paths) > 0 {
			suspects = append(suspects, blame(paths)...)
		}
	}
	slices.SortStableFunc(suspects, func(a, b result.Suspect) int {
		return cmp.Or(cmp.Compare(b.Shortfall, a.Shortfall), cmp.Compare(byName[b.Port].Retries, byName[a.Port].Retries))
	})
	return suspects
}

// blame explains a rail's slow paths by as few ports as it can. A bad port drags
// down all its partners, so the worst is set aside before the rest are judged.
func blame(paths []result.Record) (suspects []result.Suspect) {
	// Among three hosts, one bad port spoils two thirds of the paths: the median is no yardstick.
	healthy := quantile(paths, 0.9)
	for {
		worst, found := worstPort(paths, healthy)
		if !found {
			break
		}
		suspects = append(suspects, worst)
		paths = slices.DeleteFunc(paths, func(r result.Record) bool { return r.From == worst.Port || r.To == worst.Port })
	}
	// What is left cannot be laid on one end. Each takes half.
	slices.SortStableFunc(paths, bySpeed)
	listed := map[string]bool{}
	for _, r := range paths {
		short := shortfall(r.Gbits(), healthy)
		if short < slowPath {
			break
		}
		reason := fmt.Sprintf("one end of the path from %s to %s: %s", r.From, r.To, cmp.Or(r.Error, against(r.Gbits(), healthy)))
		for _, end := range []string{r.From, r.To} {
			if !listed[end] {
				listed[end] = true
				suspects = append(suspects, result.Suspect{Port: end, Shortfall: short / 2, Reason: reason})
			}
		}
	}
	return suspects
}

// worstPort finds the slow port with the lowest median, sending or receiving.
func worstPort(paths []result.Record, healthy float64) (worst result.Suspect, found bool) {
	type side struct{ port, verb string }
	var sides []side
	pathsOf := map[side][]result.Record{}
	for _, r := range paths {
		for _, s := range []side{{r.From, "sends"}, {r.To, "receives"}} {
			if pathsOf[s] == nil {
				sides = append(sides, s)
			}
			pathsOf[s] = append(pathsOf[s], r)
		}
	}
	for _, s := range sides {
		own := pathsOf[s]
		median := quantile(own, 0.5)
		short := shortfall(median, healthy)
		// One slow path may be the other end's fault.
		slow := count(own, func(r result.Record) bool { return shortfall(r.Gbits(), healthy) >= slowPort })
		if slow < 2 || short < slowPort || short <= worst.Shortfall {
			continue
		}
		worst, found = result.Suspect{Port: s.port, Shortfall: short, Reason: s.verb + " at " + against(median, healthy)}, true
		if i := slices.IndexFunc(own, failed); i >= 0 {
			worst.Reason += fmt.Sprintf("; %d of %d paths failed: %s", count(own, failed), len(own), own[i].Error)
		}
	}
	return worst, found
}

func against(gbits, healthy float64) string {
	return fmt.Sprintf("%.3g Gb/s, where good paths reach %.3g", gbits, healthy)
}

func shortfall(gbits, healthy float64) float64 {
	if gbits == 0 {
		return 100
	}
	return max(0, 100*(1-gbits/healthy))
}

// quantile interpolates among the paths' Gb/s. One that failed has 0.
func quantile(paths []result.Record, q float64) float64 {
	sorted := slices.SortedFunc(slices.Values(paths), bySpeed)
	place := q * float64(len(sorted)-1)
	below, above := sorted[int(place)].Gbits(), sorted[min(int(place)+1, len(sorted)-1)].Gbits()
	return below + (above-below)*(place-float64(int(place)))
}

func bySpeed(a, b result.Record) int { return cmp.Compare(a.Gbits(), b.Gbits()) }

func failed(r result.Record) bool { return r.Error != "" }

func count[T any](items []T, matches func(T) bool) (n int) {
	for _, item := range items {
		if matches(item) {
			n++
		}
	}
	return n
}

// verdict says why a run does not accept the cluster. Being slower than others is not enough.
func verdict(run *result.Run, minGbits float64) error {
	var faults []error
	if n := count(run.Fabric.Ports, func(p result.Port) bool { return p.Error != "" }); n > 0 {
		faults = append(faults, fmt.Errorf("%d of %d ports are down or were lost", n, len(run.Fabric.Ports)))
	}
	if n := count(run.Records, failed); n > 0 {
		first := run.Records[slices.IndexFunc(run.Records, failed)]
		faults = append(faults, fmt.Errorf("flows that failed: %d, first %s", n, result.OneLine(first.String()+": "+first.Error)))
	}
	slow := slices.DeleteFunc(slices.Clone(run.Records), func(r result.Record) bool {
		return r.Test != result.PairTest || failed(r) || r.Gbits() >= minGbits
	})
	if len(slow) > 0 {
		slowest := slices.MinFunc(slow, bySpeed)
		faults = append(faults, fmt.Errorf("paths below --min-gbits %g: %d, down to %.3g Gb/s %s",
			minGbits, len(slow), slowest.Gbits(), result.OneLine("from "+slowest.From+" to "+slowest.To)))
	}
	if len(run.Records) == 0 {
		faults = append(faults, errors.New("nothing was measured"))
	}
	return errors.Join(faults...)
}
