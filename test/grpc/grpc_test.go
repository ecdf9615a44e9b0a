package grpc_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/ibex-rdma/ibex/ibnet"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
)

func TestGRPC(t *testing.T) {
	donor := httptest.NewTLSServer(nil) // lends its certificate, which is for 127.0.0.1
	donor.Close()
	serverTLS := credentials.NewServerTLSFromCert(&donor.TLS.Certificates[0])
	clientTLS := credentials.NewTLS(donor.Client().Transport.(*http.Transport).TLSClientConfig)

	for _, link := range []string{"shm", "rc", "tcp"} {
		t.Run(link, func(t *testing.T) {
			o := ibnet.Options{Link: link}
			if link == "rc" {
				o.Device = rxetest.Device(t)
			}
			t.Run("plain", func(t *testing.T) { exercise(t, o, insecure.NewCredentials(), insecure.NewCredentials()) })
			t.Run("TLS", func(t *testing.T) { exercise(t, o, serverTLS, clientTLS) })
		})
	}
}

func exercise(t *testing.T, o ibnet.Options, serverCreds, clientCreds credentials.TransportCredentials) {
	listener, err := (&ibnet.ListenConfig{Options: o}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server, service := grpc.NewServer(grpc.Creds(serverCreds)), health.NewServer()
	healthpb.RegisterHealthServer(server, service)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	defer server.Stop()

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(clientCreds),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			c, err := (&ibnet.Dialer{Options: o}).DialContext(ctx, "tcp", address)
			if err == nil {
				assert.Equal(t, o.Link, c.(*ibnet.Conn).Route().Link)
			}
			return c, err
		}))
	require.NoError(t, err)
	defer conn.Close()
	client := healthpb.NewHealthClient(conn)

	// The name takes many frames, and is found only if every byte of it arrives.
	request := &healthpb.HealthCheckRequest{Service: strings.Repeat("0123456789", 15_000)}
	service.SetServingStatus(request.GetService(), healthpb.HealthCheckResponse_SERVING)
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() {
			reply, err := client.Check(t.Context(), request)
			assert.NoError(t, err)
			assert.Equal(t, healthpb.HealthCheckResponse_SERVING, reply.GetStatus())
		})
	}
	calls.Wait()

	watch, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{})
	require.NoError(t, err)
	for _, want := range []healthpb.HealthCheckResponse_ServingStatus{
		healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING,
	} {
		service.SetServingStatus("", want)
		update, err := watch.Recv()
		require.NoError(t, err)
		assert.Equal(t, want, update.GetStatus())
	}

	server.Stop()
	require.NoError(t, <-served)
	_, err = watch.Recv()
	assert.Equal(t, codes.Unavailable, status.Code(err))
}
