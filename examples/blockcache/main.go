// Blockcache serves blocks from memory to clients that dial in and read them
// with Gets. Over rc those are one-sided, so they cost the server nothing.
//
// It starts its own clients. To show that it outlives them, it kills each in
// mid-read and starts another in its place; only the last ones leave in order.
package main

import (
	"context"
	"encoding/binary"
	"flag"
	"log"
)

const (
	blockSize = 4 << 10
	blocks    = 256

	// passwordVariable keeps the listener's key off the clients' command lines.
	passwordVariable = "BLOCKCACHE_PASSWORD"
)

// The tags of the only messages: data never travels in one.
const (
	tagKey     = iota // to a client: the cache's key
	tagChecked        // to the server: the client has checked its share, and reads on
	tagLeave          // to a client
)

func main() {
	dial := flag.String("dial", "", "be a client of the server at this `address`")
	clients := flag.Int("clients", 3, "clients at a time")
	kills := flag.Int("kills", 2, "times that each client is killed and replaced")
	batches := flag.Int("batches", 100, "batches that a client checks before its turn is over")
	flag.Parse()
	if *clients < 1 || *kills < 0 || *batches < 1 {
		log.Fatal("-clients and -batches must be 1 or more, and -kills 0 or more")
	}

	var err error
	if ctx := context.Background(); *dial != "" {
		err = runClient(ctx, *dial, *batches)
	} else {
		err = runServer(ctx, *clients, *kills, *batches)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// fillBlock writes a block's contents, in which every word of the cache differs.
func fillBlock(block []byte, number int) {
	for i := 0; i < blockSize; i += 8 {
		binary.LittleEndian.PutUint64(block[i:], uint64(number*blockSize+i+1)*0x9e3779b97f4a7c15)
	}
}
