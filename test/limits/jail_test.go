//go:build !race

package limits

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/session"
)

const nobody = 65534

// startJailer runs t again in a mount namespace of its own.
func startJailer(ctx context.Context, t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can build the jail; softroce run gives that")
	}
	command := rerun(t)
	jailer := exec.CommandContext(ctx, command[0], command[1:]...)
	jailer.Env = append(os.Environ(), partVariable+"="+jailerPart)
	jailer.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	output, err := jailer.CombinedOutput()
	t.Logf("%s", output)
	require.NoError(t, err)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
}

// enterJail leaves this process and its children with a read-only /dev/shm, a
// soft memlock limit of one page, no ptrace and no privilege.
func enterJail(t *testing.T, memlock uint64) {
	require.NoError(t, unix.Mount("shm", "/dev/shm", "tmpfs", unix.MS_RDONLY, "size=64m"))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 4096, Max: memlock}))
	forbid(t, unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PIDFD_GETFD)
	require.NoError(t, syscall.Setgroups(nil))
	require.NoError(t, syscall.Setgid(nobody))
	require.NoError(t, syscall.Setuid(nobody))
}

// forbid makes system calls fail with EPERM, as a container's seccomp profile does.
func forbid(t *testing.T, calls ...uint32) {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // the call's number
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(program)))
	runtime.KeepAlive(program)
	require.Zero(t, errno)
}

func requireJailed(t *testing.T) {
	require.Equal(t, nobody, os.Getuid())
	require.ErrorIs(t, os.WriteFile("/dev/shm/file", nil, 0o600), unix.EROFS)
	_, err := unix.ProcessVMReadv(os.Getpid(), nil, nil, 0)
	require.ErrorIs(t, err, unix.EPERM)
}

func TestLargeMessagesInATightContainer(t *testing.T) {
	const memlock = 8 << 20
	job{ranks: 4, memlock: memlock}.run(t, func(t *testing.T, ctx context.Context, r rank) {
		requireJailed(t)
		size := scaled(64<<20, 9<<20) // past the limit in either case
		r.pass(ctx, t, make([]byte, size), make([]byte, size), 0)
		r.mixedWork(ctx, t, 4)
		for _, peer := range r.session.Stats() {
			assert.Equal(t, r.link, peer.Link)
		}
		if r.link == "rc" {
			var limit unix.Rlimit
			require.NoError(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
			assert.EqualValues(t, memlock, limit.Cur, "the soft limit")
		}
	})
}

func TestMemlockBelowTheMinimumIsExplained(t *testing.T) {
	job{ranks: 2, links: []string{"rc"}, memlock: 16 << 10}.run(t, func(t *testing.T, ctx context.Context, r rank) {
		_, err := r.SendRecv(ctx, nil, 1-r.Rank(), 0, nil, 1-r.Rank(), 0)
		require.ErrorAs(t, err, new(*session.PeerError))
		assert.Regexp(t, `\d{5,} bytes.* 16384.*ulimit -l`, err.Error(), "the bytes needed, the bytes allowed and the fix")
	})
}

// This little locked memory leaves rc with its smallest queues. The other links have only one size.
func TestSmallestQueuesFloodedBothWays(t *testing.T) {
	job{ranks: 2, memlock: 72 << 10}.run(t, func(t *testing.T, ctx context.Context, r rank) {
		sizeOf := func(i int) int { return []int{0, 8, 600, 8000, 20_000}[i%5] }
		count, other := scaled(5000, 150), 1-r.Rank()
		all := make([]byte, 20_000+count)
		for i := range all {
			all[i] = byte(i % 251)
		}
		sends := make([]session.Request, count)
		for i := range sends {
			var err error
			sends[i], err = r.Isend(all[i:][:sizeOf(i)], other, 0)
			require.NoError(t, err)
		}
		in := make([]byte, len(all))
		for i := range count {
			status, err := r.Recv(ctx, in, other, 0)
			require.NoError(t, err)
			require.Equal(t, all[i:][:sizeOf(i)], in[:status.Bytes])
		}
		require.NoError(t, session.WaitAll(ctx, sends, nil))
	})
}
