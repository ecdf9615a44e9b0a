package grpc_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ibex-rdma/ibex/ibnet"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

// BenchmarkGRPC times a unary call over each link, and over plain TCP as "net".
func BenchmarkGRPC(b *testing.B) {
	for _, size := range []int{50, 1_000_000} {
		b.Run(fmt.Sprint("size=", size), func(b *testing.B) {
			b.Run("net", func(b *testing.B) { timeCalls(b, new(net.ListenConfig).Listen, new(net.Dialer).DialContext, size) })
			for _, link := range []string{"shm", "rc", "tcp"} {
				b.Run(link, func(b *testing.B) {
					o := ibnet.Options{Link: link}
					if link == "rc" {
						o.Device = rxetest.Device(b)
					}
					timeCalls(b, (&ibnet.ListenConfig{Options: o}).Listen, (&ibnet.Dialer{Options: o}).DialContext, size)
				})
			}
		})
	}
}

type opener[T any] func(ctx context.Context, network, address string) (T, error)

func timeCalls(b *testing.B, listen opener[net.Listener], dial opener[net.Conn], size int) {
	listener, err := listen(b.Context(), "tcp", "127.0.0.1:0")
	require.NoError(b, err)
	request := &healthpb.HealthCheckRequest{Service: strings.Repeat("x", size)}
	server, service := grpc.NewServer(), health.NewServer()
	service.SetServingStatus(request.GetService(), healthpb.HealthCheckResponse_SERVING)
	healthpb.RegisterHealthServer(server, service)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return dial(ctx, "tcp", address) }))
	require.NoError(b, err)
	defer conn.Close()
	call := func() {
		_, err := healthpb.NewHealthClient(conn).Check(b.Context(), request)
		require.NoError(b, err)
	}
	call() // connects
	for b.Loop() {
		call()
	}
}
