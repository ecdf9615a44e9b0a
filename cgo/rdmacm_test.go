package cgo

import "testing"

func TestDeclarationsMatchCMHeader(t *testing.T) {
	checkDeclarations(t, "rdmacm", "rdma/rdma_cma.h", "librdmacm-dev")
}
