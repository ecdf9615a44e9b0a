package config

import (
	"fmt"
	"strconv"
	"strings"
)

// ThreadLevel says how a program's goroutines share a session.
type ThreadLevel int

// The thread levels, in MPI's order.
const (
	ThreadDefault    ThreadLevel = iota // stands for ThreadMultiple
	ThreadSingle                        // one goroutine
	ThreadFunneled                      // one goroutine makes all the calls
	ThreadSerialized                    // one call at a time
	ThreadMultiple                      // any calls at once
)

var threadNames = [...]string{"default", "single", "funneled", "serialized", "multiple"}

func (l ThreadLevel) String() string {
	if l < 0 || int(l) >= len(threadNames) {
		return fmt.Sprintf("ThreadLevel(%d)", int(l))
	}
	return threadNames[l]
}

var threadSpellings = strings.NewReplacer("mpi_", "", "thread_", "", "funnelled", "funneled", "serialised", "serialized")

// parseThreadLevel takes numbers as MPI gives them, where single is 0.
func parseThreadLevel(text string) (ThreadLevel, error) {
	name := threadSpellings.Replace(fold(text))
	for l := ThreadSingle; l <= ThreadMultiple; l++ {
		if name == l.String() || name == strconv.Itoa(int(l-ThreadSingle)) {
			return l, nil
		}
	}
	return 0, invalid(text, "single, funneled, serialized or multiple (also MPI_THREAD_*, or 0 to 3)")
}
