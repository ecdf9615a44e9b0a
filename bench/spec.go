package bench

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ibex-rdma/ibex/internal/config"
)

const (
	maxFootprint = 64 << 20 // of one workload's buffers, in one rank
	maxDuration  = time.Hour
)

// Spec is a workload with its argument. Only [ParseSpec] makes valid ones.
type Spec struct {
	workload *workload
	arg      int
}

// ParseSpec reads NAME:ARG, such as "lat:8" or "bw:1M".
func ParseSpec(text string) (Spec, error) {
	name, arg, _ := strings.Cut(text, ":")
	w := findWorkload(strings.ToLower(strings.TrimSpace(name)))
	if w == nil {
		return Spec{}, fmt.Errorf("%q is no workload; there are %s", text, strings.Join(workloadForms(), ", "))
	}
	n, err := w.arg.parse(strings.TrimSpace(arg))
	if err != nil || n < w.arg.least || n > w.arg.most {
		return Spec{}, fmt.Errorf("%q: want %s, with %s from %d to %d%s", text, w.form(), w.arg.name, w.arg.least, w.arg.most, w.arg.why)
	}
	return Spec{w, n}, nil
}

// String returns NAME:ARG, with the argument in plain decimal.
func (s Spec) String() string { return s.workload.name + ":" + strconv.Itoa(s.arg) }

// footprint returns the bytes of buffer that the most demanding spec needs.
func footprint(specs []Spec) int {
	most := 0
	for _, s := range specs {
		most = max(most, s.workload.footprint(s.arg))
	}
	return most
}

// argument describes what follows a workload's name.
type argument struct {
	name        string
	parse       func(string) (int, error)
	least, most int
	why         string // explains the range, in an error
}

// bytesArgument is the size of a message, of which the given number must fit at once.
func bytesArgument(messages int) argument {
	why := fmt.Sprintf(" (a message holds a stamp of %d bytes, and the buffers may take %d MiB)", stampSize, maxFootprint>>20)
	return argument{"BYTES", config.ParseSize, stampSize, maxFootprint / messages, why}
}

func countArgument(name string, most int) argument {
	return argument{name: name, parse: strconv.Atoi, least: 1, most: most}
}

// ParseSeconds reads a time in seconds, such as "0.5", or with a unit, such as "500ms".
func ParseSeconds(text string) (time.Duration, error) {
	withUnit := strings.TrimSpace(text)
	if _, err := strconv.ParseFloat(withUnit, 64); err == nil {
		withUnit += "s"
	}
	d, err := time.ParseDuration(withUnit)
	if err != nil || d <= 0 || d > maxDuration {
		return 0, fmt.Errorf("%q: want SECONDS, above 0 and at most %.0f, such as 0.5", text, maxDuration.Seconds())
	}
	return d, nil
}
