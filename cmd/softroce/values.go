package main

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
)

// A flagValue is a flag that is set by calling it.
type flagValue func(text string) error

func (v flagValue) Set(text string) error { return v(text) }
func (flagValue) String() string          { return "" }
func (flagValue) Type() string            { return "value" }

func scalar[T any](target *T, parse func(string) (T, error)) flagValue {
	return func(text string) (err error) {
		*target, err = parse(strings.TrimSpace(text))
		return err
	}
}

// list takes values separated by commas, or the flag repeated.
func list[T any](target *[]T, parse func(string) (T, error)) flagValue {
	return func(text string) error {
		for field := range strings.SplitSeq(text, ",") {
			value, err := parse(strings.TrimSpace(field))
			if err != nil {
				return err
			}
			*target = append(*target, value)
		}
		return nil
	}
}

func parseWord[T ~string](text string) (T, error) { return T(strings.ToLower(text)), nil }

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, errors.New("give a whole number, 1 or more")
	}
	return n, nil
}

var memorySyntax = regexp.MustCompile(`^([0-9.]+) *(?:([KMGT])(?:I?B)?)?$`)

// parseMemory reads a size in binary units. A bare number is MiB, as for QEMU.
func parseMemory(text string) (int64, error) {
	if match := memorySyntax.FindStringSubmatch(strings.ToUpper(text)); match != nil {
		n, err := strconv.ParseFloat(match[1], 64)
		size := n * map[string]float64{"": 1 << 20, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}[match[2]]
		if err == nil && size >= 1 && size < math.MaxInt64 {
			return int64(size), nil
		}
	}
	return 0, errors.New("give a size such as 512M or 8G")
}

// parseMemlock insists on a unit, since ulimit counts in KiB and Docker in bytes.
func parseMemlock(text string) (int64, error) {
	if strings.EqualFold(text, "unlimited") || text == "-1" {
		return 0, nil
	}
	size, err := parseMemory(text)
	if err != nil || !strings.ContainsAny(strings.ToUpper(text), "KMGT") {
		return 0, errors.New("give a size above zero with its unit, such as 64K or 8M, or unlimited")
	}
	return size, nil
}

// parseLoss insists on the percent sign, since 0.5 could mean either of two things.
func parseLoss(text string) (float64, error) {
	number, isPercent := strings.CutSuffix(text, "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err == nil && (percent == 0 || isPercent && percent > 0 && percent <= 100) {
		return percent / 100, nil
	}
	return 0, errors.New("give a percentage from 0% to 100%, with its sign")
}

// A cut is a span of time for which a host's link is cut.
type cut struct {
	host        int
	from, until time.Duration // until is zero for a cut that is never mended
}

func parseCut(text string) (cut, error) {
	host, span, _ := strings.Cut(text, "@")
	from, until, mended := strings.Cut(span, "-")
	var c cut
	var hostErr, fromErr, untilErr error
	c.host, hostErr = strconv.Atoi(host)
	c.from, fromErr = time.ParseDuration(from)
	if mended {
		c.until, untilErr = time.ParseDuration(until)
	}
	if errors.Join(hostErr, fromErr, untilErr) != nil || c.host < 0 || mended && c.until <= c.from {
		return cut{}, errors.New("give HOST@FROM or HOST@FROM-UNTIL, such as 1@5s or 1@5s-8s")
	}
	return c, nil
}

// schedule relies on the host having been checked, which is all that can fail.
func (c cut) schedule(job *softroce.Job) {
	time.AfterFunc(c.from, func() {
		_ = job.Cut(c.host)
		if c.until != 0 {
			time.AfterFunc(c.until-c.from, func() { _ = job.Mend(c.host) })
		}
	})
}
