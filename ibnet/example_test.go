package ibnet_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/ibex-rdma/ibex/ibnet"
)

func Example() {
	listener, err := ibnet.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "hello")
	})}
	go func() { _ = server.Serve(listener) }()

	var dialer ibnet.Dialer
	client := &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}
	response, err := client.Get("http://" + listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	fmt.Println(string(body), err)
	// Output: hello <nil>
}

func ExampleConn_Route() {
	listener, err := ibnet.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	conn, err := ibnet.Dial("tcp", listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer listener.Close()
	defer conn.Close()
	route := conn.(*ibnet.Conn).Route() // its Link, the Path and the Reason
	fmt.Println(route.Link)
	// Output: shm
}

// A server keeps its TCP port and adds one for ibnet. The client keeps its URLs,
// and falls back to the old port.
func Example_secondPort() {
	old := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Context().Value(http.LocalAddrContextKey))
	}))
	server, secondAddress := old.Config, "127.0.0.1:0"

	second, err := ibnet.Listen("tcp", secondAddress)
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = server.Serve(second) }() // beside the server's TCP listener

	_, secondPort, _ := net.SplitHostPort(second.Addr().String())

	fast := ibnet.Dialer{Timeout: 10 * time.Second, Options: ibnet.Options{Link: "shm,rc"}}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		conn, err := fast.DialContext(ctx, network, net.JoinHostPort(host, secondPort))
		if err != nil {
			log.Printf("using TCP: %v", err)
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		return conn, nil
	}
	client := &http.Client{Transport: &http.Transport{DialContext: dial, ForceAttemptHTTP2: true}}

	servedBy := func(listener net.Listener) bool {
		defer client.CloseIdleConnections()
		response, err := client.Get(old.URL)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return err == nil && string(body) == listener.Addr().String()
	}
	fmt.Println("ibnet:", servedBy(second))
	second.Close()
	fmt.Println("then TCP:", servedBy(old.Listener))
	old.Close()
	// Output:
	// ibnet: true
	// then TCP: true
}
