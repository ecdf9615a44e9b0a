package launch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// allowedCores lists the processors that we may run on, with the hardware threads
// of a core side by side so that ranks do not share one.
func allowedCores() ([]int, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	var cores []int
	firstSibling := map[int]int{}
	for cpu := 0; len(cores) < allowed.Count(); cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		first := cpu // stands if sysfs does not say
		siblings, _ := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
		_, _ = fmt.Sscanf(string(siblings), "%d", &first)
		cores, firstSibling[cpu] = append(cores, cpu), first
	}
	slices.SortStableFunc(cores, func(a, b int) int { return cmp.Compare(firstSibling[a], firstSibling[b]) })
	return cores, nil
}

// divide gives each rank as many cores as every other. If there are too few,
// the ranks take one each in turn.
func divide(cores []int, ranks int) []*unix.CPUSet {
	shares, each := make([]*unix.CPUSet, ranks), max(len(cores)/ranks, 1)
	for rank := range shares {
		shares[rank] = new(unix.CPUSet)
		for i := range each {
			shares[rank].Set(cores[(rank*each+i)%len(cores)])
		}
	}
	return shares
}

// onCores runs f with the calling thread, which must be locked, confined to cores.
func onCores(cores *unix.CPUSet, f func() error) error {
	if cores == nil {
		return f()
	}
	var before unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return os.NewSyscallError("sched_getaffinity", err)
	}
	if err := unix.SchedSetaffinity(0, cores); err != nil {
		return os.NewSyscallError("sched_setaffinity", err)
	}
	return errors.Join(f(), os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinity(0, &before)))
}
