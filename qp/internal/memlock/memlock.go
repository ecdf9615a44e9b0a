// Package memlock shares out the memory that a process may pin.
package memlock

import (
	"fmt"
	"math"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Unlimited is the limit of a process that has none.
const Unlimited = math.MaxInt

// Budget counts pinned bytes against a limit. It is safe for concurrent use.
type Budget struct {
	limit int

	mu   sync.Mutex
	used int
}

// New returns a budget of limit bytes.
func New(limit int) *Budget { return &Budget{limit: limit} }

// Process returns the budget that all sessions share. The first call raises
// the soft memlock limit to the hard one.
var Process = sync.OnceValue(func() *Budget {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only for bad arguments
	if unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit.Max, Max: limit.Max}) == nil {
		limit.Cur = limit.Max
	}
	if exempt() {
		return New(Unlimited)
	}
	return New(int(min(limit.Cur, Unlimited)))
})

// exempt reports whether the process has CAP_IPC_LOCK where it counts. The root
// of a rootless container has it only inside its own user namespace.
func exempt() bool {
	const initialUserNamespace = "user:[4026531837]" // PROC_USER_INIT_INO
	if namespace, err := os.Readlink("/proc/self/ns/user"); err == nil && namespace != initialUserNamespace {
		return false
	}
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0
}

// Cost returns what the kernel charges for registering buf: every page it touches.
func Cost(buf []byte) int {
	page := os.Getpagesize()
	offset := int(uintptr(unsafe.Pointer(unsafe.SliceData(buf))) % uintptr(page))
	return (offset + len(buf) + page - 1) / page * page
}

// Free returns the bytes not yet taken.
func (b *Budget) Free() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.limit - b.used
}

// Take takes n bytes that a connection cannot do without.
func (b *Budget) Take(n int) error {
	if used, ok := b.take(n, b.limit); !ok {
		return fmt.Errorf("RDMA needs %d bytes of locked memory and the memlock limit allows %d: "+
			"raise it with ulimit -l, systemd's LimitMEMLOCK or docker's --ulimit memlock=-1", used+n, b.limit)
	}
	return nil
}

// Spare is how far TakeSpare may fill the budget. The rest is kept for later
// connections.
func (b *Budget) Spare() int { return b.limit - b.limit/4 }

// TakeSpare takes n bytes for a caller's buffer, which could be copied instead.
func (b *Budget) TakeSpare(n int) bool {
	_, ok := b.take(n, b.Spare())
	return ok
}

func (b *Budget) take(n, ceiling int) (before int, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before, ok = b.used, n <= ceiling-b.used
	if ok {
		b.used += n
	}
	return before, ok
}

// Give returns n bytes.
func (b *Budget) Give(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= n
}
