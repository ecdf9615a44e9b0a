package session

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ibex-rdma/ibex/internal/config"
	"github.com/ibex-rdma/ibex/rndv"
)

// Info holds hints by key. Keys and values may be in any case. An unknown key is
// ignored; a bad value for a known one is an error.
type Info map[string]string

func canonical(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// value returns what info holds for key, however that is spelled.
func (info Info) value(key string) (value string) {
	for _, given := range slices.Sorted(maps.Keys(info)) {
		if canonical(given) == key {
			value = info[given]
		}
	}
	return value
}

// The hints. Each binds only the process that sets it, and no collective.
const (
	// HintAllowOvertaking lets a receive take a message that has fully arrived
	// ahead of an earlier one that has not. Once true, it stays so. It may also
	// be spelled "mpi_assert_allow_overtake".
	HintAllowOvertaking = "mpi_assert_allow_overtaking"
	// HintNoAnySource makes a receive or probe from [AnySource] an error.
	HintNoAnySource = "mpi_assert_no_any_source"
	// HintNoAnyTag makes a receive or probe with [AnyTag] an error.
	HintNoAnyTag = "mpi_assert_no_any_tag"
	// HintExactLength makes a message that is shorter than its buffer an error.
	HintExactLength = "mpi_assert_exact_length"
	// HintMemoryAllocKinds lists the kinds of memory that buffers come from:
	// "system" for any slice, "mpi" or "mpi:alloc_mem" for [Session.Alloc]. Kinds
	// that ibex lacks are dropped. Without "system", any other buffer is an error.
	HintMemoryAllocKinds = "mpi_memory_alloc_kinds"
	// HintEagerLimit is the size of the largest message that is sent before a
	// receive has matched it, such as "4k". The default, "auto", is the most
	// that the link's frame holds, which also caps any larger value.
	HintEagerLimit = "ibex_eager_limit"
)

// MaxHintLength is the limit on a hint's value, in bytes.
const MaxHintLength = 1024

const (
	overtakeAlias = "mpi_assert_allow_overtake"
	autoEager     = math.MaxInt
)

// hints are the values in force on a communicator.
type hints struct {
	rndv.Hints
	memoryKinds []string
}

var defaultMemoryKinds = []string{"mpi", "system"}

func (s *Session) defaultHints() hints {
	return hints{rndv.Hints{EagerLimit: cmp.Or(s.options.EagerLimit, autoEager)}, defaultMemoryKinds}
}

func (h hints) allocOnly() bool { return !slices.Contains(h.memoryKinds, "system") }

// hint reads and writes one value as text.
type hint struct {
	set func(*hints, string) error
	get func(*hints) string
}

var hintTable = map[string]hint{
	HintAllowOvertaking: flag(func(h *hints) *bool { return &h.AllowOvertaking }),
	HintNoAnySource:     flag(func(h *hints) *bool { return &h.NoAnySource }),
	HintNoAnyTag:        flag(func(h *hints) *bool { return &h.NoAnyTag }),
	HintExactLength:     flag(func(h *hints) *bool { return &h.ExactLength }),
	HintMemoryAllocKinds: {
		set: (*hints).setMemoryKinds,
		get: func(h *hints) string { return strings.Join(h.memoryKinds, ",") },
	},
	HintEagerLimit: {set: (*hints).setEagerLimit, get: (*hints).eagerLimit},
}

func flag(field func(*hints) *bool) hint {
	return hint{
		set: func(h *hints, text string) (err error) {
			*field(h), err = config.ParseBool(text)
			return err
		},
		get: func(h *hints) string { return strconv.FormatBool(*field(h)) },
	}
}

func (h *hints) setEagerLimit(text string) (err error) {
	if h.EagerLimit = autoEager; text != "auto" {
		h.EagerLimit, err = config.ParseSize(text)
	}
	return err
}

func (h *hints) eagerLimit() string {
	if h.EagerLimit == autoEager {
		return "auto"
	}
	return strconv.Itoa(h.EagerLimit)
}

var memoryKindSyntax = regexp.MustCompile(`^\w+(:\w+)*$`)

func (h *hints) setMemoryKinds(text string) error {
	var kinds []string
	for kind := range strings.SplitSeq(text, ",") {
		switch kind = strings.TrimSpace(kind); {
		case kind == "" || slices.Contains(kinds, kind):
		case kind == "system" || kind == "mpi" || kind == "mpi:alloc_mem":
			kinds = append(kinds, kind)
		case !memoryKindSyntax.MatchString(kind):
			return fmt.Errorf(`%q is no kind of memory; give a list such as "system,mpi:alloc_mem"`, kind)
		}
	}
	if h.memoryKinds = kinds; kinds == nil {
		h.memoryKinds = defaultMemoryKinds
	}
	return nil
}

// with returns h changed by info, or an error that names every bad value.
func (h hints) with(info Info) (hints, error) {
	overtaking := h.AllowOvertaking
	var errs []error
	for _, given := range slices.Sorted(maps.Keys(info)) {
		key := canonical(given)
		if key == overtakeAlias {
			key = HintAllowOvertaking
		}
		hint, known := hintTable[key]
		if !known {
			continue
		}
		if value := info[given]; len(value) > MaxHintLength {
			errs = append(errs, fmt.Errorf("%w: hint %s has %d bytes; the limit is %d", ErrInvalid, key, len(value), MaxHintLength))
		} else if err := hint.set(&h, canonical(value)); err != nil {
			errs = append(errs, fmt.Errorf("%w: hint %s: %w", ErrInvalid, key, err))
		}
		// Messages may already have overtaken others, so order cannot be promised again.
		overtaking = overtaking || h.AllowOvertaking
	}
	h.AllowOvertaking = overtaking
	return h, errors.Join(errs...)
}

// SetInfo changes the hints that info names: all of them, or on an error none.
// It is local, and may be called while messages are in flight.
func (c *Comm) SetInfo(info Info) error {
	c.hintsMu.Lock()
	defer c.hintsMu.Unlock()
	h, err := c.hints.with(info)
	if err != nil {
		return err
	}
	if err := c.context.SetHints(h.Hints); err != nil {
		return err
	}
	c.hints = h
	c.allocOnly.Store(h.allocOnly())
	return nil
}

// Info returns every hint that ibex understands, with the value in force.
func (c *Comm) Info() Info {
	c.hintsMu.Lock()
	defer c.hintsMu.Unlock()
	info := make(Info, len(hintTable))
	for key, hint := range hintTable {
		info[key] = hint.get(&c.hints)
	}
	return info
}
