package verbs

import (
	"fmt"

	"github.com/Mellanox/rdmamap"
	"github.com/vishvananda/netlink"
)

// Counters holds a port's statistics by the kernel's names for them, which
// depend on the driver. They cover every user of the port.
type Counters map[string]uint64

// ReadCounters reads a port's standard and driver-specific counters. It needs
// no open device. The kernel may serve values that are some milliseconds old.
func ReadCounters(device string, port PortNum) (Counters, error) {
	// A driver may have either set alone: rxe has only the second.
	standard, standardErr := rdmamap.GetRdmaSysfsStats(device, int(port))
	specific, specificErr := rdmamap.GetRdmaSysfsHwStats(device, int(port))
	if standardErr != nil && specificErr != nil {
		return nil, &Error{
			Call: "ReadCounters", Subject: fmt.Sprintf("%s port %d", device, port), Err: standardErr,
			Cure: "check the device's name and the port's number, and that /sys is mounted",
		}
	}
	counters := Counters{}
	for _, entry := range append(standard, specific...) {
		counters[entry.Name] = entry.Value
	}
	delete(counters, "lifespan") // a setting that lives among the counters
	return counters, nil
}

// Resources counts the objects that the kernel holds on a device, for every
// process that the caller can see and for the kernel itself.
type Resources struct {
	Contexts, PDs, MRs, CQs, SRQs, QPs int
}

// ReadResources asks the kernel for a device's counts. It needs no open device.
func ReadResources(device string) (Resources, error) {
	const call = "ReadResources"
	summaries, err := netlink.RdmaResourceList()
	if err != nil {
		return Resources{}, &Error{Call: call, Subject: device, Err: err, Cure: "load ib_core and the adapter's driver"}
	}
	for _, summary := range summaries {
		if count := summary.RdmaResourceSummaryEntries; summary.Name == device {
			return Resources{
				Contexts: int(count["ctx"]), PDs: int(count["pd"]), MRs: int(count["mr"]),
				CQs: int(count["cq"]), SRQs: int(count["srq"]), QPs: int(count["qp"]),
			}, nil
		}
	}
	return Resources{}, &Error{Call: call, Err: fmt.Errorf("%w named %q", ErrNoDevice, device), Cure: "take a name from Devices"}
}
