package bench

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ibex-rdma/ibex/bench/result"
	"github.com/ibex-rdma/ibex/internal/config"
)

const (
	maxFootprint = 64 << 20 // of one workload's buffers, in one rank
	maxPool      = 1 << 30  // of those that grow with the number of ranks
	maxDuration  = time.Hour
	bytesName    = "BYTES"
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
	if w.arg.name == "" {
		if strings.TrimSpace(arg) != "" {
			return Spec{}, fmt.Errorf("%q: %s takes no argument", text, w.name)
		}
		return Spec{w, 0}, nil
	}
	n, err := w.arg.parse(strings.TrimSpace(arg))
	if err != nil || n < w.arg.least || n > w.arg.most {
		return Spec{}, fmt.Errorf("%q: want %s, with %s from %d to %d%s", text, w.form(), w.arg.name, w.arg.least, w.arg.most, w.arg.why)
	}
	return Spec{w, n}, nil
}

// String returns NAME:ARG, with the argument in plain decimal.
func (s Spec) String() string { return result.Case{Test: s.workload.name, Count: s.arg}.String() }

func (s Spec) needsPairs() bool { return !s.workload.collective }

// footprint returns the bytes of buffer that the most demanding spec needs.
func footprint(specs []Spec, ranks int) (most int, err error) {
	for _, s := range specs {
		size := s.workload.footprint(s.arg)
		if s.workload.perRank {
			size *= ranks
		}
		if size > maxPool {
			return 0, fmt.Errorf("%s on %d ranks needs %d MiB in each, and may take %d: use smaller sizes", s, ranks, size>>20, maxPool>>20)
		}
		most = max(most, size)
	}
	return most, nil
}

// argument describes what follows a workload's name. The zero value is nothing.
type argument struct {
	name        string
	parse       func(string) (int, error)
	least, most int
	why         string // explains the range, in an error
}

// bytesArgument is the size of a message, of which the given number must fit at once.
func bytesArgument(messages int) argument {
	why := fmt.Sprintf(" (a message holds a stamp of %d bytes, and the buffers may take %d MiB)", stampSize, maxFootprint>>20)
	return argument{bytesName, config.ParseSize, stampSize, maxFootprint / messages, why}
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
