package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"

	"github.com/ibex-rdma/ibex/session"
)

const batchSize = 8

// runClient reads until it is told to leave, or killed.
func runClient(ctx context.Context, address string, batches int) error {
	s, err := session.Init(ctx, session.Options{})
	if err != nil {
		return err
	}
	defer s.Free()
	comm, err := s.Dial(ctx, address, os.Getenv(passwordVariable), nil)
	if err != nil {
		return err
	}
	buf := make([]byte, 1024)
	status, err := comm.Recv(ctx, buf, 0, tagKey)
	if err != nil {
		return err
	}
	var key session.Key
	if err := key.UnmarshalBinary(buf[:status.Bytes]); err != nil {
		return err
	}

	leave, err := comm.Irecv(nil, 0, tagLeave)
	if err != nil {
		return err
	}
	batch := make([]session.Block, batchSize)
	for i := range batch {
		batch[i].Buf = make([]byte, blockSize)
	}
	for count, told := 1, false; !told; count++ {
		if err := readAndCheck(ctx, comm, key, batch); err != nil {
			return err
		}
		if count == batches {
			if err := comm.Send(ctx, nil, 0, tagChecked); err != nil {
				return err
			}
		}
		if _, told, err = leave.Test(); err != nil {
			return err
		}
	}
	if err := comm.Disconnect(ctx); err != nil {
		return err
	}
	return s.Finalize(ctx)
}

// readAndCheck fetches random blocks with one Get.
func readAndCheck(ctx context.Context, comm *session.Comm, key session.Key, batch []session.Block) error {
	for i := range batch {
		batch[i].Offset = rand.IntN(key.Len()/blockSize) * blockSize
	}
	if err := comm.Get(ctx, 0, key, batch...); err != nil {
		return err
	}
	var want [blockSize]byte
	for _, b := range batch {
		if fillBlock(want[:], b.Offset/blockSize); !bytes.Equal(b.Buf, want[:]) {
			return fmt.Errorf("block %d has the wrong contents", b.Offset/blockSize)
		}
	}
	return nil
}
