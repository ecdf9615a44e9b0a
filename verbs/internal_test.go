package verbs

import (
	"reflect"
	"runtime"
	"testing"
	"time"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ibex-rdma/ibex/cgo"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

func TestCompletionHasTheLayoutOfTheABI(t *testing.T) {
	public, raw := reflect.TypeFor[Completion](), reflect.TypeFor[cgo.WC]()
	require.Equal(t, raw.Size(), public.Size())
	require.Equal(t, raw.NumField(), public.NumField())
	for want := range raw.Fields() {
		got, ok := public.FieldByName(want.Name)
		require.True(t, ok, want.Name)
		require.Equal(t, []uintptr{want.Offset, want.Type.Size()}, []uintptr{got.Offset, got.Type.Size()}, want.Name)
	}
}

func TestUnusableGIDsAreLeftOut(t *testing.T) {
	used := GID{15: 1}
	require.Equal(t, []GIDEntry{{Index: 4, GID: used}}, usableGIDs([]cgo.GIDEntry{
		{Port: 1, Index: 0, GID: used},
		{Port: 2, Index: 0},
		{Port: 2, Index: 4, GID: used},
		{Port: 2, Index: 256, GID: used},
	}, 2))
}

// After a device's removal its descriptors show only EPOLLERR. rxe never does
// that, but so does the writing end of a pipe that has no reader.
func TestErrorOnTheDescriptorEndsAWait(t *testing.T) {
	var pipe [2]int
	require.NoError(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC))
	defer unix.Close(pipe[1])
	var events eventFD
	require.NoError(t, events.init(pipe[1]))
	defer events.close()
	time.AfterFunc(20*time.Millisecond, func() { unix.Close(pipe[0]) })
	for range 2 { // while asleep, and beforehand
		_, err := awaitEvent(t.Context(), "wait", &events, func() (CQID, bool, error) { return 0, false, nil })
		require.ErrorIs(t, err, unix.ENODEV)
		require.ErrorContains(t, err, "removed")
	}
}

func TestFailedDeregistrationIsReportedAndKeepsTheMemory(t *testing.T) {
	device, err := Open(rxetest.Device(t))
	require.NoError(t, err)
	pd, err := device.AllocPD()
	require.NoError(t, err)
	buf := make([]byte, 4096)
	memory := weak.Make(&buf[0])
	mr, err := pd.RegisterMemory(buf, 0)
	require.NoError(t, err)

	// The kernel refuses a handle that it does not know. It lies just before lkey.
	kernelHandle := (*uint32)(unsafe.Add(unsafe.Pointer(&mr.h.raw.LKey), -4))
	*kernelHandle += 1 << 20
	require.ErrorContains(t, mr.Close(), "ibv_dereg_mr: 4096 bytes")
	require.ErrorContains(t, device.Close(), "can still reach the memory")
	runtime.GC()
	require.NotNil(t, memory.Value())

	*kernelHandle -= 1 << 20
	require.NoError(t, device.Close())
	runtime.GC()
	require.Nil(t, memory.Value())
}

func TestMemoryOutlivesTheQueuesThatMayUseIt(t *testing.T) {
	device, err := Open(rxetest.Device(t))
	require.NoError(t, err)
	pd, err := device.AllocPD()
	require.NoError(t, err)
	cq, err := device.CreateCQ(CQConfig{Size: 1})
	require.NoError(t, err)
	srq, err := pd.CreateSRQ(SRQConfig{MaxWR: 1})
	require.NoError(t, err)
	qp, err := pd.CreateQP(QPConfig{SendCQ: cq, Caps: QPCaps{MaxSendWR: 1, MaxRecvWR: 1}})
	require.NoError(t, err)
	released := 0
	for range 16 { // children are kept in no order
		mr, err := pd.RegisterMemory(make([]byte, 1), 0)
		require.NoError(t, err)
		deregister := mr.h.destroy
		mr.h.destroy = func() error {
			require.True(t, qp.h.raw == nil && srq.h.raw == nil, "a queue is still open")
			released++
			return deregister()
		}
	}

	destroy := qp.h.destroy
	qp.h.destroy = func() error { return unix.EBUSY }
	require.ErrorIs(t, pd.Close(), unix.EBUSY)
	require.ErrorIs(t, device.Close(), unix.EBUSY)
	require.Zero(t, released)

	qp.h.destroy = destroy
	require.NoError(t, device.Close())
	require.Equal(t, 16, released)
}
