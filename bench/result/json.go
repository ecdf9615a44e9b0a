package result

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// WriteJSON writes the format that [Read] opens.
func WriteJSON(w io.Writer, run *Run) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(run)
}

// Read opens a saved run, whole or not at all.
func Read(path string) (*Run, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	run, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return run, nil
}

func parse(data []byte) (*Run, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil {
		return nil, fmt.Errorf("%w: save the file as UTF-8", err)
	}
	// A newer format may differ in any other way, so its number is read first.
	var header struct {
		Version int `json:"ib_bench_format"`
	}
	if err := json.Unmarshal(text, &header); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
		}
		return nil, damaged(err)
	}
	switch {
	case header.Version < 1:
		return nil, damaged(errors.New("it has no ib_bench_format number"))
	case header.Version > Version:
		return nil, fmt.Errorf("the file has format %d, and this ib_bench reads up to %d: use a newer ib_bench", header.Version, Version)
	}
	var run Run
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&run); err != nil {
		return nil, damaged(err)
	}
	if run.Command == "" {
		return nil, damaged(errors.New("it names no command"))
	}
	for i, record := range run.Records {
		if err := record.check(); err != nil {
			return nil, damaged(fmt.Errorf("record %d %w", i+1, err))
		}
	}
	return &run, nil
}

func damaged(cause error) error {
	return fmt.Errorf("the file is damaged, or is not from ib_bench --json: %w", cause)
}

func (r Record) check() error {
	switch {
	case r.Test == "":
		return errors.New("names no test")
	case len(r.Figures) == 0 && r.Error == "":
		return errors.New("has neither figures nor an error")
	}
	for metric, value := range r.Figures {
		info, known := metric.info()
		if !known {
			return fmt.Errorf("has the unknown figure %q", metric)
		}
		// A null reads as 0, which would pass for the best of latencies.
		if value < 0 || value == 0 && info.better != 0 {
			return fmt.Errorf("has the impossible %s %g", metric, value)
		}
	}
	return nil
}
