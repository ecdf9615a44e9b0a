package ibnet_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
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
	conn, err := ibnet.Dial("tcp", "store.example:7443")
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	route := conn.(*ibnet.Conn).Route()
	log.Printf("%s over %s: %s", route.Link, route.Path, route.Reason)
}

func Example_secondPortServer() {
	server := &http.Server{Addr: ":443"}
	fast, err := ibnet.Listen("tcp", ":7443")
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Print(server.ServeTLS(fast, "cert.pem", "key.pem")) }()
	log.Fatal(server.ListenAndServeTLS("cert.pem", "key.pem"))
}

func Example_secondPortClient() {
	fast := ibnet.Dialer{Timeout: 2 * time.Second, Options: ibnet.Options{Link: "shm,rc"}}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		conn, err := fast.DialContext(ctx, network, net.JoinHostPort(host, "7443"))
		if err != nil {
			log.Printf("using TCP: %v", err)
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		return conn, nil
	}
	client := &http.Client{Transport: &http.Transport{DialContext: dial, ForceAttemptHTTP2: true}}
	defer client.CloseIdleConnections()
}
