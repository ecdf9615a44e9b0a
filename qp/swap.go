package qp

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ibex-rdma/ibex/link"
)

// A message of the handshake is a verdict byte, and then either records in
// little-endian order or the text of an error. Ends tell each other of their
// failures so that they stay in step and move on to the next path together.
const (
	verdictFailed byte = iota
	verdictOK

	maxErrorText = 1024
)

var errMalformed = errors.New("the peer's description of its RDMA ports is malformed")

// setbackError is a failure that both ends know of, so that they can try another path.
type setbackError struct{ error }

func (e setbackError) Unwrap() error { return e.error }

// swap sends mine, or failure if that is not nil, and returns the peer's records.
func swap[T any](ctx context.Context, h link.Handshake, mine []T, failure error) ([]T, error) {
	data, err := binary.Append([]byte{verdictOK}, binary.LittleEndian, mine)
	if failure = errors.Join(failure, err); failure != nil {
		text := failure.Error()
		data = append([]byte{verdictFailed}, text[:min(len(text), maxErrorText)]...)
	}
	reply, err := h.Swap(ctx, link.Endpoint{Data: data})
	if err != nil {
		return nil, errors.Join(failure, err)
	}
	for _, file := range reply.Files {
		_ = file.Close()
	}
	if failure != nil {
		return nil, setbackError{failure}
	}
	return parseRecords[T](reply.Data)
}

func parseRecords[T any](data []byte) ([]T, error) {
	size := binary.Size(*new(T))
	switch {
	case len(data) > 0 && data[0] == verdictFailed:
		return nil, setbackError{fmt.Errorf("the peer reports %q", data[1:min(len(data), 1+maxErrorText)])}
	case len(data) == 0 || data[0] != verdictOK || (len(data)-1)%size != 0 || (len(data)-1)/size > maxAddresses:
		return nil, errMalformed
	}
	records := make([]T, (len(data)-1)/size)
	_, err := binary.Decode(data[1:], binary.LittleEndian, records)
	return records, err
}

// agree returns nil if a step has succeeded at both ends.
func agree(ctx context.Context, h link.Handshake, failure error) error {
	_, err := swap[byte](ctx, h, nil, failure)
	return err
}
