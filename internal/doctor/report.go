package doctor

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/ibex-rdma/ibex/verbs"
)

// Status grades a finding.
type Status string

// The statuses.
const (
	OK      Status = "ok"
	Warning Status = "warn" // jobs run, but not as well as they could
	Failure Status = "fail"
)

// Check names what a finding is about. Scripts may rely on these names.
type Check string

// The checks.
const (
	Settings Check = "settings"
	Library  Check = "library"
	Provider Check = "provider"
	Device   Check = "device"
	Access   Check = "access"
	Memlock  Check = "memlock"
	Port     Check = "port"
	GID      Check = "gid"
	MTU      Check = "mtu"
	Transfer Check = "transfer"
)

// Finding is the outcome of one check.
type Finding struct {
	Status  Status `json:"status"`
	Check   Check  `json:"check"`
	Subject string `json:"subject,omitempty"` // a device, a port or a link
	Detail  string `json:"detail"`
	Cure    string `json:"cure,omitempty"` // set unless Status is OK
}

// fault turns an error into a failure. The cure that verbs gives, if any, is the better one.
func fault(check Check, subject string, err error, cure string) Finding {
	if known, ok := errors.AsType[*verbs.Error](err); ok && known.Cure != "" {
		err, cure = known.Err, known.Cure
	}
	return Finding{Failure, check, subject, err.Error(), cure}
}

func failed(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Status == Failure })
}

// Report is all that the doctor found.
type Report struct {
	// Healthy means that no finding is a failure.
	Healthy  bool      `json:"healthy"`
	Findings []Finding `json:"findings"`
}

// Print writes a line for each finding, with its cure beneath.
func (r Report) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, f := range r.Findings {
		detail := strings.ReplaceAll(f.Detail, "\n", "\n\t\t\t")
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", f.Status, f.Check, f.Subject, detail)
		if f.Cure != "" {
			fmt.Fprintf(w, "\t\t\tcure: %s\n", f.Cure)
		}
	}
	return w.Flush()
}
