module github.com/ibex-rdma/ibex/test/grpc

go 1.27.0

replace github.com/ibex-rdma/ibex => ../..

require (
	github.com/ibex-rdma/ibex v0.0.0
	github.com/stretchr/testify v1.12.1
	google.golang.org/grpc v1.86.0
)

require (
	github.com/Mellanox/rdmamap v1.2.0 // indirect
	github.com/vishvananda/netlink v1.3.1 // indirect
	github.com/vishvananda/netns v0.0.5 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/net v0.65.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/text v0.45.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260921155816-b14227669459 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)
