package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// task is what contenders are compared on.
type task struct {
	Link  string `json:"link"`
	Ranks int    `json:"ranks"`
	Spec  string `json:"spec"`
}

// sample is one measurement, or why there is none.
type sample struct {
	task

	Who     string    `json:"who"`
	Place   placement `json:"place,omitempty"`
	Value   float64   `json:"value,omitempty"`
	Unit    string    `json:"unit,omitempty"`
	Failure string    `json:"failure,omitempty"`
}

func workloadOf(spec string) string {
	name, _, _ := strings.Cut(spec, ":")
	return name
}

func filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

// distinct lists each key once, in order of appearance.
func distinct[T any, K comparable](list []T, key func(T) K) (keys []K) {
	for _, item := range list {
		if k := key(item); !slices.Contains(keys, k) {
			keys = append(keys, k)
		}
	}
	return keys
}

// merge replaces the samples of the tasks that were measured again, in their place.
func merge(old, recent []sample) (merged []sample) {
	for _, t := range distinct(slices.Concat(old, recent), func(s sample) task { return s.task }) {
		from := recent
		ofTask := func(s sample) bool { return s.task == t }
		if !slices.ContainsFunc(recent, ofTask) {
			from = old
		}
		merged = append(merged, filter(from, ofTask)...)
	}
	return merged
}

// load reads files of samples. Where several hold a task, the last one counts.
func load(paths ...string) (all []sample, _ error) {
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var samples []sample
		if err := json.Unmarshal(data, &samples); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		all = merge(all, samples)
	}
	return all, nil
}

func save(path string, recent []sample) error {
	old, err := load(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := json.Marshal(merge(old, recent))
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o666)
}

var benchmarkLine = regexp.MustCompile(`(?m)^Benchmark(\S+)/(\w+)(?:-\d+)?\s+\d+\s+([\d.]+) ns/op`)

// readBenchmarks takes the Go benchmarks whose names end with the link, and as
// their rivals those that end with "net".
func readBenchmarks(r io.Reader, link string) (samples []sample, _ error) {
	text, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	for _, match := range benchmarkLine.FindAllStringSubmatch(string(text), -1) {
		who := map[string]string{link: ibex, "net": "plain TCP"}[match[2]]
		if ns, err := strconv.ParseFloat(match[3], 64); who != "" && err == nil {
			samples = append(samples, sample{task: task{link, 2, "ibnet " + match[1]}, Who: who, Value: ns / 1e3, Unit: "us"})
		}
	}
	if samples == nil || strings.Contains(string(text), "FAIL") {
		return samples, fmt.Errorf("the benchmarks failed:\n%s", text)
	}
	return samples, nil
}
