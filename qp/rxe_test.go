package qp

import (
	"os"
	"os/exec"
	"runtime/debug"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/link"
	"github.com/ibex-rdma/ibex/link/linktest"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

func openRXE(tb testing.TB, host link.Host, config Config) link.Link {
	config.Device = rxetest.Device(tb)
	l, err := Open(host, config)
	require.NoError(tb, err)
	return l
}

func rxeNodeWith(tb testing.TB, config Config) *linktest.Node {
	return linktest.NewNode(tb, func(host link.Host) link.Link { return openRXE(tb, host, config) })
}

func rxeNode(tb testing.TB) *linktest.Node { return rxeNodeWith(tb, Config{}) }

func rxePair(tb testing.TB) (a, b *linktest.End) {
	return linktest.Connect(tb, rxeNode(tb), rxeNode(tb))
}

// ownDevice returns an rxe device whose counts no other program changes.
func ownDevice(t *testing.T) string {
	device := rxetest.Device(t)
	if !rxetest.InVM() {
		t.Skip("the host's device is shared: run the test with softroce run --mode vm")
	}
	return device
}

func TestConformanceOnRXE(t *testing.T) {
	rxetest.Device(t)
	linktest.Run(t, func(t *testing.T, host link.Host) link.Link { return openRXE(t, host, Config{}) })
}

// patientNode has a timeout of a minute. rxe does not restart a timer that an
// earlier packet left running, and resends whatever is in flight when it fires,
// which would count as a retry that the link did not cause.
func patientNode(t *testing.T, config Config) *linktest.Node {
	n := rxeNodeWith(t, config)
	linktest.Connect(t, n, n) // opens the device
	n.Do(func() { n.Link.(*rcLink).domains[0].timeout = 24 })
	return n
}

func TestFloodOnRXENeedsNoRetries(t *testing.T) {
	device := ownDevice(t)
	read := func() verbs.Counters {
		time.Sleep(50 * time.Millisecond) // the kernel serves counters up to 10 ms old
		counters, err := verbs.ReadCounters(device, 1)
		require.NoError(t, err)
		return counters
	}
	const frames = 300
	before := read()
	for _, config := range []Config{{}, {SmallestQueues: true}} {
		centre := patientNode(t, config)
		nodes := []*linktest.Node{centre}
		var ends []*linktest.End
		for range 3 {
			a, b := linktest.Connect(t, centre, patientNode(t, config))
			nodes, ends = append(nodes, b.Node), append(ends, a, b)
		}
		linktest.Spin(t, func() bool {
			done := true
			for _, e := range ends {
				require.NoError(t, e.Err)
				for range min(frames-len(e.Sent), maxWindow) {
					e.Send(1 + len(e.Sent)*997%maxFrame)
				}
				done = done && len(e.Received) == frames
			}
			return done
		}, nodes...)
	}
	after := read()
	assert.GreaterOrEqual(t, after["rdma_recvs"]-before["rdma_recvs"], uint64(12*frames))
	for _, name := range []string{"rcvd_rnr_err", "send_rnr_err", "retry_rnr_exceeded_err", "completer_retry_err", "retry_exceeded_err", "out_of_seq_request"} {
		require.Contains(t, after, name)
		assert.Equal(t, before[name], after[name], name)
	}
}

func TestKernelCountsComeBack(t *testing.T) {
	device := ownDevice(t)
	counts := func() verbs.Resources {
		resources, err := verbs.ReadResources(device)
		require.NoError(t, err)
		return resources
	}
	before := counts()
	m, n := rxeNode(t), rxeNode(t)
	assert.Equal(t, before, counts(), "after Open")
	for _, end := range []func(a, b *linktest.End){
		func(a, b *linktest.End) { cut(t, a, b) },
		func(_, _ *linktest.End) { m.Close(); n.Close() },
	} {
		a, b := linktest.Connect(t, m, n)
		move(t, a, b, make([]byte, 1<<16), make([]byte, 1<<16))
		assert.Equal(t, before.QPs+4, counts().QPs)
		end(a, b)
		assert.Equal(t, before, counts())
	}
}

func TestIdleLinkStaysAsleep(t *testing.T) {
	const nap = 200 * time.Millisecond
	a, b := rxePair(t)
	stream(t, a, b, 100, 8)
	linktest.Spin(t, func() bool {
		start := time.Now()
		if !a.Node.Poll() && a.Node.Arm() {
			a.Node.Host.Sleep(nap)
		}
		return time.Since(start) >= nap
	})
}

func addressOf(buf []byte) uintptr { return uintptr(unsafe.Pointer(&buf[0])) }

// exchange sends fresh contents out of buf, and receives others into it.
func exchange(t *testing.T, a, b *linktest.End, buf, other []byte, seed int) {
	linktest.Fill(buf, seed)
	move(t, a, b, buf, other)
	require.True(t, linktest.Filled(other, seed), "old pages were sent")
	linktest.Fill(other, seed+100)
	move(t, b, a, other, buf)
	require.True(t, linktest.Filled(buf, seed+100), "old pages were written")
}

func TestNewSliceAtAnOldAddress(t *testing.T) {
	const size = 256 << 10
	// An address comes round again only once the cache has let go of it.
	a, b := linktest.Connect(t, rxeNodeWith(t, Config{RegistrationCache: 2 * size}), rxeNode(t))
	other, seen := make([]byte, size), map[uintptr]bool{}
	for round, reused := 0, 0; reused < 3; round++ {
		require.Less(t, round, 100, "no address was used twice")
		debug.FreeOSMemory()
		buf := make([]byte, size)
		reused += trues(seen[addressOf(buf)])
		seen[addressOf(buf)] = true
		exchange(t, a, b, buf, other, round)
	}
}

func TestNewMappingAtAnOldAddress(t *testing.T) {
	const size = 256 << 10
	a, b := rxePair(t)
	other := make([]byte, size)
	var place unsafe.Pointer
	for round := range 3 {
		// MAP_FIXED unmaps and maps in one step, so nothing else can take the address.
		flags := unix.MAP_PRIVATE | unix.MAP_ANON | trues(place != nil)*unix.MAP_FIXED
		var err error
		place, err = unix.MmapPtr(-1, 0, place, size, unix.PROT_READ|unix.PROT_WRITE, flags)
		require.NoError(t, err)
		exchange(t, a, b, unsafe.Slice((*byte)(place), size), other, round)
	}
	require.NoError(t, unix.MunmapPtr(place, size))
}

func TestReadOnlyMemoryIsDeclined(t *testing.T) {
	a, b := rxePair(t)
	file, err := os.Open("/proc/self/exe")
	require.NoError(t, err)
	defer file.Close()
	mem, err := unix.Mmap(int(file.Fd()), 0, 1<<16, unix.PROT_READ, unix.MAP_SHARED)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(mem)) }()
	assert.Nil(t, a.Prepare(mem, link.Source))
	assert.Nil(t, a.Prepare(mem, link.Target))
	stream(t, a, b, 1, 8)
}

// TestFourRanksInEightMiB runs as an ordinary user, whom the kernel holds to the limit.
func TestFourRanksInEightMiB(t *testing.T) {
	const (
		limit  = 8 << 20
		marker = "QP_TEST_LIMITED"
		nobody = 65534
	)
	ownDevice(t)
	if os.Getenv(marker) == "" {
		child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), marker+"=1")
		if os.Getuid() == 0 {
			child.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
		output, err := child.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS")
		return
	}
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 4096, Max: limit}))
	var nodes []*linktest.Node
	for range 4 {
		n := rxeNode(t)
		for _, other := range nodes {
			a, b := linktest.Connect(t, n, other)
			stream(t, a, b, 20, maxFrame)
			move(t, a, b, make([]byte, 128<<10), make([]byte, 128<<10))
			assert.Nil(t, a.Prepare(make([]byte, limit), link.Source))
		}
		nodes = append(nodes, n)
	}
	assert.EqualValues(t, limit, verbs.MemlockLimit())
}
