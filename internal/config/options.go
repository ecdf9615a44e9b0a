// Package config holds the one table of settings. Options, the IBEX_*
// variables, "ibex config" and docs/settings.md all come from it.
package config

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"
)

// Options are a program's choices. A zero field takes its default, and the
// table describes each.
type Options struct {
	Name                             string       // pairs sessions across processes; not a setting
	Logger                           *slog.Logger // nil: stderr, at the level IBEX_LOG
	ThreadLevel                      ThreadLevel
	Link                             string
	Device                           string
	Interface                        string
	GIDIndex                         *int
	ServiceLevel, TrafficClass, PKey int
	EagerLimit                       int
	RegistrationCache                int
	Linger                           time.Duration
	Grace                            time.Duration
	Liveness                         time.Duration
	StartTimeout                     time.Duration
	Rank, Size                       int
	Root, JobKey                     string
}

// Links returns the allowed links of resolved options, best first.
func (o Options) Links() []string { return strings.Split(o.Link, ",") }

// Resolve lays the environment over o, and o over the defaults. Its error names
// every bad value. Resolving the result again changes nothing.
func Resolve(o Options) (Options, error) {
	r, _, err := resolve(o)
	if err != nil {
		return Options{}, err
	}
	return r, nil
}

// Source says where a value came from.
type Source string

// The sources, weakest first.
const (
	FromDefault     Source = "default"
	FromOptions     Source = "options"
	FromEnvironment Source = "environment"
)

// Value is one setting as it is in force.
type Value struct {
	Name   string `json:"name"`
	Value  string `json:"value"` // never a secret
	Source Source `json:"source"`
}

// Explain lists what Resolve makes of each setting, and returns Resolve's
// error. A bad value is listed as it was given.
func Explain(o Options) ([]Value, error) {
	_, values, err := resolve(o)
	return values, err
}

// state is what the table reads and writes.
type state struct {
	Options
	logLevel  string
	inherited Inheritance
}

// Inheritance holds the settings that a spawned process has from its parent.
type Inheritance struct{ Parent, MemoryKinds string }

// Inherited reads them.
func Inherited() Inheritance { return Inheritance{getenv(EnvParent), getenv(EnvMemoryKinds)} }

// resolve passes options through their text form too, so that one parser
// validates and normalises a value wherever it came from.
func resolve(o Options) (Options, []Value, error) {
	given, out := state{Options: o}, state{Name: o.Name, Logger: o.Logger}
	values := make([]Value, len(table))
	var errs []error
	for i, s := range table {
		text, source, label := s.choose(&given)
		if text != "" {
			if err := s.parse(&out, text); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", label, err))
			} else if normal := s.format(&out); normal != "" {
				text = normal
			}
			if s.secret {
				text = "(hidden)"
			}
		}
		values[i] = Value{s.name, text, source}
	}
	if out.Logger == nil {
		out.Logger = stderrLogger(out.logLevel)
	}
	warnUnknown(out.Logger)
	if len(errs) == 0 {
		errs = append(errs, checkRankAndSize(o, out.Options))
	}
	return out.Options, values, errors.Join(errs...)
}

// choose returns the strongest text for s, and what to call it in an error.
func (s setting) choose(given *state) (text string, source Source, label string) {
	if text := getenv(s.name); text != "" {
		return text, FromEnvironment, s.name
	}
	if s.name == EnvRank && hasPodRank() {
		return getenv(EnvPodIndex), FromEnvironment, EnvPodIndex
	}
	if text := clean(s.format(given)); text != "" {
		return text, FromOptions, fmt.Sprintf("Options.%s (%s)", s.field, s.name)
	}
	return s.fallback, FromDefault, s.name
}

// hasPodRank reports whether this pod's index can stand in for IBEX_RANK.
func hasPodRank() bool { return getenv(EnvPodIndex) != "" && getenv(EnvSize) != "" }

// checkRankAndSize lives here because only here is an unset rank not rank 0.
func checkRankAndSize(given, r Options) error {
	hasRank := getenv(EnvRank) != "" || hasPodRank() || given.Rank != 0
	switch {
	case hasRank && r.Size == 0:
		return fmt.Errorf("%s is set but %s is not: set it to the number of processes in the job", EnvRank, EnvSize)
	case !hasRank && given.Size == 0 && r.Size > 1:
		return fmt.Errorf("%s is set but %s is not: give each process its own, from 0 to %d", EnvSize, EnvRank, r.Size-1)
	case r.Size > 0 && r.Rank >= r.Size:
		return fmt.Errorf("%s is %d, but with %s=%d ranks run from 0 to %d", EnvRank, r.Rank, EnvSize, r.Size, r.Size-1)
	}
	return nil
}

func getenv(name string) string { return clean(os.Getenv(name)) }

func stderrLogger(level string) *slog.Logger {
	if level == "off" {
		return slog.New(slog.DiscardHandler)
	}
	least := slog.LevelWarn
	_ = least.UnmarshalText([]byte(level)) // a bad IBEX_LOG is reported, and leaves the default
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: least})).With("lib", "ibex")
}
