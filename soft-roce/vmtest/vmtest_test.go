//go:build !race

// A boot costs seconds, so this test runs in one pass only.

package vmtest_test

import (
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	softroce "github.com/ibex-rdma/ibex/soft-roce"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/soft-roce/vmtest"
)

func TestHostsShareAWireThatCanBeCut(t *testing.T) {
	mtus := []int{9000, 1500}
	vmtest.Run(t, softroce.Options{Hosts: 2, MTU: mtus}, func(host int) {
		assert.True(t, rxetest.InVM())
		assert.Equal(t, "rxe0", rxetest.Device(t))
		assert.Equal(t, "2", os.Getenv("IBEX_SIZE"))
		card, err := net.InterfaceByName("eth0")
		require.NoError(t, err)
		assert.Equal(t, mtus[host], card.MTU)
		if host == 0 {
			echoUntilKey(t)
			return
		}

		conn, err := net.Dial("udp", os.Getenv("IBEX_ROOT"))
		require.NoError(t, err)
		defer conn.Close()
		answers := func() bool {
			_ = conn.SetDeadline(time.Now().Add(time.Second))
			_, _ = conn.Write([]byte("ping")) // a failure shows as no answer
			_, err := conn.Read(make([]byte, 4))
			return err == nil
		}
		require.Eventually(t, answers, time.Minute, 10*time.Millisecond)
		vmtest.Cut(0)
		require.Eventually(t, func() bool { return !answers() }, time.Minute, 10*time.Millisecond)
		vmtest.Mend(0)
		require.Eventually(t, answers, time.Minute, 10*time.Millisecond)

		_, err = conn.Write([]byte(os.Getenv("IBEX_JOB_KEY")))
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		for buf, n := make([]byte, 100), 0; n <= len("ping"); {
			n, err = conn.Read(buf)
			require.NoError(t, err)
		}
	})
}

// echoUntilKey answers pings at IBEX_ROOT, and expects the job's key to end them.
func echoUntilKey(t *testing.T) {
	conn, err := net.ListenPacket("udp", os.Getenv("IBEX_ROOT"))
	require.NoError(t, err)
	defer conn.Close()
	for buf := make([]byte, 100); ; {
		n, from, err := conn.ReadFrom(buf)
		require.NoError(t, err)
		_, err = conn.WriteTo(buf[:n], from)
		require.NoError(t, err)
		if text := string(buf[:n]); text != "ping" {
			assert.Equal(t, os.Getenv("IBEX_JOB_KEY"), text)
			return
		}
	}
}
